/** Every view, by the name under which a task offers it. */

import { compare } from "./views/compare.js";
import { inspect } from "./views/inspect.js";
import { islands } from "./views/islands.js";
import { locate } from "./views/locate.js";
import { motion } from "./views/motion.js";
import { photograph } from "./views/photograph.js";
import { pose } from "./views/pose.js";
import { routing } from "./views/routing.js";
import { scores } from "./views/scores.js";
import { tree } from "./views/tree.js";

/** @type {Record<string, View>} */
export const VIEWS = { locate, photograph, inspect, scores, routing, pose, motion, islands, tree, compare };

/** @param {Run} run */
export const viewsOf = (run) => [...run.views, "compare"];

/** The chosen view, or the run's first if it lacks that one. @type {(state: State, run: Run) => string} */
export const viewOf = ({ view }, run) => viewsOf(run).find((name) => name === view) ?? viewsOf(run)[0];
