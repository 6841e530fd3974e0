/** A tensor. Pictures are (channels, height, width), with values from 0 to 1. */
interface Grid {
  shape: number[];
  values: Float32Array | Int32Array;
}

/** Top, left, bottom and right, as fractions of the image's sides. */
type Box = number[];
/** x and y, as fractions of the image's sides unless a function says otherwise. */
type Point = number[];
/** Red, green and blue from 0 to 255, and perhaps an opacity from 0 to 1. */
type Rgb = number[];
type Paint = (pixel: number) => Rgb;
type Attributes = Record<string, string | number | boolean | null | undefined | ((event: any) => void)>;
type Child = Markup | string | null | undefined | false;

/** An element as it should be. */
interface Markup {
  tag: string;
  attributes: Attributes;
  children: Child[];
  isSvg?: boolean;
}

/** All that the user has chosen. state.js says what each field is. */
interface State {
  run: string | null;
  view: string | null;
  images: string | null;
  image: string | null;
  against: string | null;
  page: number;
  mistakes: boolean;
  tool: string;
  overlay: boolean;

  second: string | null;
  right: number;
  down: number;
  rotation: number;
  scale: number;
  shear: number;
  apart: number;
  cover: Box | null;
  strokes: Point[][];
  moves: [Point, Point, number][];

  whole: number | null;
  part: number | null;
  lit: string | null;
  node: number | null;
  column: Point | null;
  object: Point | null;
  voter: Point | null;
  capsule: number | null;
  hidden: Box | null;

  iteration: number | null;
  step: number | null;
  stage: number | null;
  sweep: string;
  offsets: number[];
  dimension: number | null;
  motion: number[];
  granularity: number;
  threshold: number | null;
  objectScale: number | null;
}

interface Listed {
  name: string;
  classes: string[];
  /** Whether it can take overlapping objects apart. */
  separates: boolean;
  mayDownload: boolean;
}

interface Catalogue {
  session: string;
  runs: Listed[];
  files: Sample[];
  maxBytes: number;
  maxFiles: number;
}

interface Run extends Listed {
  model: string;
  views: string[];
  readsScenes: boolean;
  shape: number[];
  steps: number;
  motions: Record<string, number>;
  threshold: number | null;
  goodScores?: number[];
}

interface Sample {
  key: string;
  name: string;
  label?: string;
  answer?: string;
  score?: number;
  is_defect?: boolean;
}

interface Gallery {
  samples: Sample[];
  note: string;
  problem: string | null;
  mistakes: string[] | null;
  hasOverlaps: boolean;
}

/** The edited image. `image` may be shrunk, and `picture` is then a data URL at the full `size`. */
interface Input {
  image: Grid;
  picture: string | null;
  size: number[];
  note: string | null;
  ranges: Record<string, [number, number]>;
  originalSize: number[] | null;
}

/** The server's response, with what it responds to. */
interface Answer {
  state: State;
  run: Run;
  view: string;
  /** Of the image, with its label. */
  name: string;
  input: Input;
  /** The view's own. It is null if the image is blank. */
  result: any;
  /** Why there is no result, if the image is not blank. */
  problem?: string;
}

interface Scored {
  id: number;
  name: string;
  score: number;
}

interface Level {
  name: string;
  labels: Grid;
}

interface TreeNode {
  id: number;
  level: number;
  name: string;
  presence: number;
  region: Box;
  parent: number | null;
  coupling: number | null;
}

interface Tree {
  nodes: TreeNode[];
  levels: Level[];
  warning: string | null;
}

interface Scores {
  scores: Scored[];
  present: number[];
  unfamiliar: boolean;
  wholes?: Grid;
}

/** Frames are x, y, angle and scale, in pixels. */
interface Votes {
  frame: Grid;
  positions: Grid;
  frames: Grid;
  labels: Grid;
  priors: Grid;
  assignments: Grid;
}

interface Instance {
  label: string;
  class: number;
  score: number;
  x: number;
  y: number;
  angle: number;
  scale: number;
  size: number[];
  agreements: Record<string, number | null>;
  votes?: Votes | null;
}

interface Inspection {
  score: number;
  defective: boolean;
  threshold: number;
  findings: { message: string; score: number; region: Record<string, number> }[];
  nearest: string | null;
  heat: Grid | null;
  good: Grid | null;
}

interface Context {
  /** With whatever the pointer is on. */
  state: State;
  run: Run;
  runs: Listed[];
  gallery?: Gallery;
  /** This view's latest, if it has one. */
  answer?: Answer;
}

/** A view keeps nothing: all that it shows follows from the state and the answer. */
interface View {
  title: string;
  caption(context: Context): Child[];
  /** What it asks of the server. */
  options?(context: Context): object;
  /** The fields of the state that change its figures without a new answer. */
  drawsFrom?: (keyof State)[];
  controls?(context: Context): Child[];
  notice?(answer: Answer): string | null;
  figures(answer: Answer, context: Context): Child[];
}
