export interface DrawnState {
  path: string
  name: string
  final: boolean
  /** Whether the state has substates. */
  compound: boolean
  x: number
  y: number
  width: number
  height: number
}

export interface DrawnArrow {
  /** Absent for the arrow to an initial state. */
  from?: string
  to: string
  /** SVG path data. */
  line: string
  head: string
  labels: { text: string; x: number; y: number }[]
}

/** The layout of a state machine. */
export interface Drawing {
  width: number
  height: number
  initial: string
  states: DrawnState[]
  /** The positions of the initial pseudostates. */
  starts: { x: number; y: number }[]
  arrows: DrawnArrow[]
}
