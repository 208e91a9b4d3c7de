// The label that a folder's path suggests.

// Names that tell when, where or what for its images were taken, and not what they show.
const NO_CLASS =
  /^((19|20)\d\d([-_. T]?\d\d){1,5}|(batch|cam|camera|day|week|line|lot|run|session|shard|shift)[ _-]?\d+|train(ing)?|test(ing)?|val(id(ation)?)?|images?|imgs?|photos?)$/i;

const namesOf = (folder) => folder.split("/").filter((name) => !NO_CLASS.test(name));

/** The last `depth` names that may be a class's, as in "Apple > Gala". It is empty if there is none. */
export const labelAt = (folder, depth) => namesOf(folder).slice(-depth).join(" > ");

/** The folder's own name, with as many parents as it takes to tell it from the `others`. */
export function suggestLabel(folder, others) {
  let depth = 1;
  const isMistakable = (other) =>
    labelAt(other, depth) === labelAt(folder, depth) && labelAt(other, Infinity) !== labelAt(folder, Infinity);
  while (depth < namesOf(folder).length && others.some(isMistakable)) depth++;
  return labelAt(folder, depth);
}
