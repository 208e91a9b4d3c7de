import { start } from "./console/app.js";

start();
