// A widget's script cannot import its neighbours by path, so each becomes a Blob that the others import by URL.

function link(sources) {
  const urls = {};
  const urlOf = (name) => {
    if (!urls[name]) {
      const source = sources[name].replace(/from "\.\/([\w.]+)"/g, (_, other) => `from "${urlOf(other)}"`);
      urls[name] = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
    }
    return urls[name];
  };
  return (name) => import(urlOf(name));
}
