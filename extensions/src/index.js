import { highlighting } from "./highlighting.js";
import { opening } from "./opening.js";
import { reopening } from "./reopening.js";

export default [highlighting, opening, reopening];
