// The address is `#VIEW?model=NAME&…`, so that a view can be linked to, and a proxy's prefix needs no setting here.

export function address() {
  const [view, query] = location.hash.slice(1).split("?");
  return { view: view || "overview", query: new URLSearchParams(query) };
}

/** Fields that are null or empty are left out. */
export const queryOf = (fields) =>
  new URLSearchParams(Object.entries(fields).filter(([, value]) => (value ?? "") !== ""));

export const link = (model, view, fields = {}) => `#${view}?${queryOf({ model: model.name, ...fields })}`;
