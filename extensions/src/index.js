import { highlighting } from "./highlighting.js";
import { opening } from "./opening.js";

export default [highlighting, opening];
