// The timeline: a canvas that draws only the rows in view, and at most one mark of a kind to a
// spot.

const ROW = 22;
const AXIS = 40;
const MARGIN = 14;
const MOST_FAULT_ROWS = 6;
const FEW_ROWS = 16;
const ROUTINE = ["event", "state", "other"];
const SHORTEST_VIEW = 1e-5;
const FONT = "12px system-ui, sans-serif";

function colourOf(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

// Each group has a shape of its own, for those who cannot tell the colours apart.
const SHAPES = {
  error: (pen, x, y) => pen.arc(x, y, 4.5, 0, 2 * Math.PI),
  report: (pen, x, y) => pen.rect(x - 4, y - 4, 8, 8),
  fault: (pen, x, y) => polygon(pen, [x - 6, y - 7], [x + 6, y - 7], [x, y + 4]),
  event: (pen, x, y) => polygon(pen, [x - 4, y], [x, y - 5], [x + 4, y], [x, y + 5]),
  state: (pen, x, y) => pen.rect(x - 1, y - 6, 2, 12),
  other: (pen, x, y) => pen.arc(x, y, 2.5, 0, 2 * Math.PI),
};

function polygon(pen, ...corners) {
  for (const corner of corners)
    pen.lineTo(...corner);
}

function drawMark(pen, group, x, y) {
  pen.beginPath();
  SHAPES[group](pen, x, y);
  pen.fill();
}

// Gives a canvas that size in CSS pixels, and returns its context.
function penFor(canvas, width, height) {
  const pen = canvas.getContext("2d");

  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  Object.assign(canvas.style, {width: `${width}px`, height: `${height}px`});
  pen.scale(devicePixelRatio, devicePixelRatio);
  return Object.assign(pen, {font: FONT, textBaseline: "middle"});
}

function fitText(pen, text, room) {
  let length = Math.min(text.length, Math.floor(room / 4));

  if (length === text.length && pen.measureText(text).width <= room)
    return text;
  while (length > 0 && pen.measureText(`${text.slice(0, length)}…`).width > room)
    length--;
  return length > 1 ? `${text.slice(0, length)}…` : "";
}

// Faults that do not overlap share a row.
function faultRowsOf(faults) {
  const rows = [];

  for (const span of faults) {
    let row = rows.find((each) => each.spans.at(-1).ends <= span.begins);

    if (!row && rows.length < MOST_FAULT_ROWS)
      rows.push((row = {label: rows.length ? "" : "Faults in force", spans: []}));
    (row ?? rows.at(-1)).spans.push(span);
  }
  return rows;
}

function rowsOf(history) {
  return history.hosts.flatMap(
      (host) =>
          [{label: host.name, host},
           ...host.processes.map(
               (process) => ({label: process.program, process, events: process.events})),
  ]);
}

// These stay in view while the others scroll, so no error is ever out of sight.
function pinnedRowsOf(history, otherRows) {
  const events = history.events.filter((event) => !ROUTINE.includes(event.group));

  return [
    ...faultRowsOf(history.faults),
    ...(otherRows > FEW_ROWS ? [{label: "All errors and faults", events}] : [])
  ];
}

class Timeline {
  // `view` has `from`, `to`, `chosen` and `passes(event)`. `actions` hears what the user does.
  constructor(scroller, history, view, actions) {
    Object.assign(this, {scroller, history, view, actions, rows: rowsOf(history)});
    this.pinned = pinnedRowsOf(history, this.rows.length);
    this.top = AXIS + this.pinned.length * ROW;
    this.canvas = scroller.querySelector("canvas");
    this.canvas.parentNode.style.height = `${this.top + this.rows.length * ROW + 4}px`;
    scroller.onscroll = () => this.draw();
    this.canvas.onpointerdown = (pointer) => this.press(pointer);
    this.canvas.onpointermove = (pointer) => this.move(pointer);
    this.canvas.onpointerup = (pointer) => this.release(pointer);
    this.canvas.onpointercancel = () => (this.drag = null);
    this.canvas.onpointerleave = () => actions.hover(null);
    this.canvas.onwheel = (wheel) => this.turn(wheel);
    new ResizeObserver(() => this.draw()).observe(scroller);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.draw();
  }

  xOf(time) {
    return this.left + ((time - this.view.from) / (this.view.to - this.view.from)) * this.span;
  }

  timeAt(x) {
    return this.view.from + ((x - this.left) / this.span) * (this.view.to - this.view.from);
  }

  // Where a span of time is, cut to the plot: [x, width].
  extentOf(begins, ends) {
    const from = Math.max(this.xOf(begins), this.left - MARGIN);

    return [from, Math.max(Math.min(this.xOf(ends), this.width) - from, 0)];
  }

  reveal(event) {
    const top = this.rows.findIndex((row) => row.process === event.process) * ROW;
    const room = this.scroller.clientHeight - this.top - ROW;

    if (top < this.scroller.scrollTop || top > this.scroller.scrollTop + room)
      this.scroller.scrollTop = top - room / 2;
  }

  draw() {
    const {clientWidth: width, clientHeight: height, scrollTop} = this.scroller;
    const names = [...Object.keys(GROUPS), "panel", "stripe", "line", "text", "faint", "life"];
    const labels = Math.min(220, width / 3);

    Object.assign(this, {width, height, labels, left: labels + MARGIN});
    this.span = width - this.left - MARGIN;
    this.pen = penFor(this.canvas, width, height);
    this.colours = Object.fromEntries(names.map((name) => [name, colourOf(name)]));

    const first = Math.floor(scrollTop / ROW);
    const inView = this.rows.slice(first, first + Math.ceil(height / ROW) + 1)
                       .map((row, i) => [row, this.top + (first + i + 0.5) * ROW - scrollTop]);

    this.drawRows(inView, height);
    this.drawRows(this.pinned.map((row, i) => [row, AXIS + (i + 0.5) * ROW]), this.top);
    this.drawAxis();
    if (this.drag)
      this.fill("state", this.drag.from, AXIS, this.drag.to - this.drag.from, height, 0.18);
  }

  // Paints over all that is above `bottom`. Each row comes with the height of its middle.
  drawRows(rows, bottom) {
    this.fill("panel", 0, 0, this.width, bottom);
    rows.forEach(([row, y]) => row.host && this.fill("stripe", 0, y - ROW / 2, this.width, ROW));
    this.drawBackdrop(bottom - AXIS);
    rows.forEach(([row, y]) => this.drawRow(row, y));
    rows.forEach(([row, y]) => this.drawLabel(row, y));
    this.fill("life", 0, bottom, this.width, 1);
  }

  fill(colour, x, y, width, height, alpha = 1) {
    Object.assign(this.pen, {fillStyle: this.colours[colour], globalAlpha: alpha});
    this.pen.fillRect(x, y, width, height);
    this.pen.globalAlpha = 1;
  }

  write(colour, text, x, y, textAlign = "left", weight = "") {
    Object.assign(
        this.pen, {fillStyle: this.colours[colour], textAlign, font: `${weight} ${FONT}`});
    this.pen.fillText(text, x, y);
  }

  // Round times that are about 110 pixels apart, each with its label.
  ticks() {
    const least = ((this.view.to - this.view.from) * 110) / Math.max(this.span, 110);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = [1, 2, 5, 10].map((n) => n * power).find((each) => each >= least) ?? least;
    const digits = Math.min(Math.max(0, -Math.floor(Math.log10(step) + 1e-9)), 9);
    const first = Math.ceil(this.view.from / step);

    return Array.from({length: Math.floor(this.view.to / step) - first + 1}, (_, i) => {
      const time = (first + i) * step;

      return [this.xOf(time), `${time.toFixed(digits)} s`];
    });
  }

  drawBackdrop(height) {
    const {faults, cause} = this.history;

    for (const [x] of this.ticks())
      this.fill("line", Math.round(x), AXIS, 1, height, 0.7);
    // One path, so that faults that overlap are no darker.
    this.pen.beginPath();
    for (const span of faults) {
      const [x, width] = this.extentOf(span.begins, span.ends);

      this.pen.rect(x, AXIS, width, height);
    }
    Object.assign(this.pen, {fillStyle: this.colours.fault, globalAlpha: 0.08}).fill();
    this.pen.globalAlpha = 1;
    if (cause)
      this.fill("error", this.xOf(cause.time) - 0.5, AXIS, 1, height);
  }

  drawRow({spans, process, events}, y) {
    if (spans)
      this.drawFaults(spans, y);
    if (process)
      this.drawLife(process, y);
    if (events)
      this.drawMarks(events, y);
    for (const [event, colour] of [[this.history.cause, "error"], [this.view.chosen, "text"]]) {
      if (!process || event?.process !== process)
        continue;
      this.pen.beginPath();
      this.pen.arc(this.xOf(event.time), y, 9, 0, 2 * Math.PI);
      Object.assign(this.pen, {strokeStyle: this.colours[colour], lineWidth: 1.5}).stroke();
    }
  }

  // A fault's name may run on past its end, as far as the next fault.
  drawFaults(spans, y) {
    this.pen.font = FONT;
    spans.forEach((span, i) => {
      const [x, width] = this.extentOf(span.begins, span.ends);
      const room = Math.min(this.xOf(spans[i + 1]?.begins ?? Infinity), this.width) - x - 10;

      if (span.ends < this.view.from || span.begins > this.view.to)
        return;
      this.fill("fault", x, y - 9, Math.max(width - 1, 2), 18, 0.35);
      this.write("text", fitText(this.pen, span.name, room), x + 5, y + 1);
    });
  }

  drawLife(process, y) {
    const [x, width] = this.extentOf(process.begins, process.ends);
    const [tail, tailWidth] = this.extentOf(process.ends, this.history.duration);

    for (const outage of process.outages) {
      const [from, length] = this.extentOf(outage.begins, outage.ends);

      this.fill("error", from, y - 9, length, 18, 0.14);
    }
    this.fill("life", x, y - 1.5, width, 3);
    // The log may not say when a process was killed.
    for (let dash = 0; !process.hasEnded && dash < tailWidth; dash += 7)
      this.fill("life", tail + dash, y - 0.5, 3, 1);
  }

  eventsBetween(events, fromX, toX) {
    return events.slice(indexAt(events, this.timeAt(fromX)), indexAt(events, this.timeAt(toX)))
        .filter(this.view.passes);
  }

  // In a crowded row the routine marks fade, so that the errors stand out.
  drawMarks(events, y) {
    const spots = Object.fromEntries(Object.keys(GROUPS).map((group) => [group, new Set()]));

    for (const event of this.eventsBetween(events, this.labels, this.width))
      spots[event.group].add(Math.round(this.xOf(event.time)));

    const isCrowded = ROUTINE.reduce((sum, group) => sum + spots[group].size, 0) > this.span / 8;

    for (const group of Object.keys(GROUPS).reverse()) {
      const fades = isCrowded && ROUTINE.includes(group);

      Object.assign(this.pen, {fillStyle: this.colours[group], globalAlpha: fades ? 0.3 : 1});
      spots[group].forEach(
          (x) => (fades ? this.pen.fillRect(x, y - 4, 1, 8) : drawMark(this.pen, group, x, y)));
    }
    this.pen.globalAlpha = 1;
  }

  drawLabel({label, host, process}, y) {
    const indent = process ? 24 : 12;
    const room = this.labels - indent - (process ? 66 : 8);

    this.fill(host ? "stripe" : "panel", 0, y - ROW / 2, this.labels, ROW);
    this.pen.font = `${host ? "bold" : ""} ${FONT}`;
    this.write("text", fitText(this.pen, label, room), indent, y + 1, "left", host ? "bold" : "");
    if (process)
      this.write("faint", process.pid.slice(0, 8), this.labels - 8, y + 1, "right");
  }

  drawAxis() {
    const {cause} = this.history;

    this.fill("panel", 0, 0, this.width, AXIS);
    this.fill("line", 0, AXIS - 1, this.width, 1);
    this.fill("line", this.labels, 0, 1, this.height);
    for (const [x, label] of this.ticks())
      this.write("faint", label, x, AXIS - 10, x > this.width - 40 ? "right" : "center");
    if (!cause || cause.time < this.view.from || cause.time > this.view.to)
      return;

    const x = this.xOf(cause.time);
    const middle = Math.min(Math.max(x, this.labels + 50), this.width - 50);

    this.fill("error", middle - 48, 2, 96, 17);
    this.fill("error", x - 0.5, 19, 1, AXIS - 19, 0.5);
    this.write("panel", "likely cause", middle, 11, "center", "bold");
  }

  rowAt({offsetY}) {
    if (offsetY < this.top)
      return this.pinned[Math.floor((offsetY - AXIS) / ROW)];
    return this.rows[Math.floor((offsetY - this.top + this.scroller.scrollTop) / ROW)];
  }

  // The events under the pointer, the topmost first.
  eventsAt(pointer) {
    const {events} = this.rowAt(pointer) ?? {};
    const order = Object.keys(GROUPS);

    if (!events || pointer.offsetX < this.labels)
      return [];
    return this.eventsBetween(events, pointer.offsetX - 6, pointer.offsetX + 6)
        .sort((one, other) => order.indexOf(one.group) - order.indexOf(other.group));
  }

  press(pointer) {
    if (pointer.button !== 0 || pointer.offsetX < this.labels)
      return;
    this.drag = {from: pointer.offsetX, to: pointer.offsetX};
    this.canvas.setPointerCapture(pointer.pointerId);
  }

  move(pointer) {
    const time = this.timeAt(pointer.offsetX);
    const isOnLabel = pointer.offsetX < this.labels;
    const span =
        this.rowAt(pointer)?.spans?.find(({begins, ends}) => begins <= time && time <= ends);

    this.canvas.style.cursor = isOnLabel ? "pointer" : "";
    if (this.drag) {
      this.drag.to = Math.max(pointer.offsetX, this.labels);
      this.draw();
    }
    this.actions.hover(
        this.drag ? null : pointer, this.eventsAt(pointer), isOnLabel ? undefined : span);
  }

  release(pointer) {
    const {from, to} = this.drag ?? {};
    const [event] = this.eventsAt(pointer);
    const row = this.rowAt(pointer);

    this.drag = null;
    if (Math.abs(to - from) > 4)
      this.actions.zoom(this.timeAt(Math.min(from, to)), this.timeAt(Math.max(from, to)));
    else if (event)
      this.actions.choose(event);
    else if (pointer.offsetX < this.labels && (row?.host || row?.process))
      this.actions.isolate(row);
    this.draw();
  }

  // With Ctrl, which a pinch also sends, the wheel zooms. Sideways or with Shift it pans.
  turn(wheel) {
    const {from, to} = this.view;
    const sideways = wheel.shiftKey ? wheel.deltaX || wheel.deltaY : wheel.deltaX;
    const pivot = this.timeAt(wheel.offsetX);
    const factor = Math.exp(wheel.deltaY / 300);
    const shift = (sideways / this.span) * (to - from);

    if (wheel.ctrlKey || wheel.metaKey)
      this.actions.zoom(pivot - (pivot - from) * factor, pivot + (to - pivot) * factor);
    else if (wheel.shiftKey || Math.abs(sideways) > Math.abs(wheel.deltaY))
      this.actions.zoom(from + shift, to + shift);
    else
      return;
    wheel.preventDefault();
  }
}
