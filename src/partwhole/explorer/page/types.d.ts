/** A tensor. Pictures are (channels, height, width), with values from 0 to 1. */
interface Grid {
  shape: number[];
  values: Float32Array;
}

/** Top, left, bottom and right, in pixels. */
type Box = [number, number, number, number];
type Rgb = number[];
type Attributes = Record<string, string | number | boolean | null | undefined | ((event: any) => void)>;
type Child = Node | string | null | undefined | false;

interface Run {
  name: string;
  model: string;
  shape: number[];
  light: boolean;
  views: string[];
  changes: Record<string, [number, number]>;
  steps: number;
  motions: Record<string, number>;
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

interface Summary {
  image: Grid;
  scores?: Scored[];
  present?: number[];
  unfamiliar?: boolean;
  wholes?: Grid;
  levels?: Level[];
  drawn?: Grid;
}

interface Stage {
  runs: Run[];
  number: number;
  /** Where a view puts its controls. */
  controls: HTMLElement;
  /** Change what the view asks of the server, which then answers. */
  ask(fields: object): void;
  /** Draw the last answer again. */
  redraw(): void;
  input(): Record<string, any>;
}

interface View {
  title: string;
  caption: string;
  /** Adds its controls, and gives the function from an answer to figures. */
  open(stage: Stage): (answer: any) => SVGElement[];
}
