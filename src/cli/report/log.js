// Reading a log's lines, and what can be saved of damaged ones.

const LOG_VERSION = 1;
// It cannot occur within a string, whose quotes are escaped.
const LINE_START = /(?=\{"v":)/;

function parseOrNull(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

// Closes a line that was cut in a string, perhaps within an escape, or else drops its last member.
function parseCut(text) {
  const endings = [`${text}}`, `${text}"}`, `${text.replace(/\\(u[0-9a-f]{0,3})?$/i, "")}"}`];

  for (let end = text.length; endings.length < 20 && (end = text.lastIndexOf(",", end - 1)) > 0;)
    endings.push(`${text.slice(0, end)}}`);
  // The time may have lost digits, unless a member follows it.
  return endings.map(parseOrNull).find((line) => isUsable(line) && "host" in line) ?? null;
}

function isUsable(line) {
  return line?.v === LOG_VERSION && Number.isFinite(line.time) && Math.abs(line.time) < 1e12;
}

function textOf(value, absent = "") {
  return typeof value === "string" || typeof value === "number" ? String(value) : absent;
}

function eventOf(line, isCut) {
  return {
    time: line.time,
    host: textOf(line.host, "?"),
    pid: textOf(line.pid, "?"),
    program: textOf(line.program, "?"),
    qp: Number.isInteger(line.qp) ? `0x${line.qp.toString(16)}` : "",
    kind: textOf(line.kind, "?"),
    subject: textOf(line.fault ?? line.state ?? line.event ?? line.status ?? line.signal),
    text: textOf(line.text) + (isCut ? " [the line is cut short]" : ""),
  };
}

// A writer that ran out of space leaves half a line, which the next one continues.
function salvage(text, events) {
  const pieces = text.split(LINE_START).map((piece) => piece.trim()).filter(Boolean);
  let saved = 0;

  for (const piece of pieces) {
    const whole = parseOrNull(piece);
    const line = whole ?? parseCut(piece);

    if (isUsable(line)) {
      events.push(eventOf(line, !whole));
      saved++;
    }
  }
  if (saved)
    return saved === pieces.length ? "cut short, and shown as far as it goes" : "read in part";
  return parseOrNull(text)?.v > LOG_VERSION ? "from a newer Verbatim" : "unreadable";
}

// Each text is a file's name as a JSON string, and then its lines. The events come in time's order.
function readLogs(texts) {
  const names = [];
  const events = [];
  const damage = [];

  for (const lines of texts.map((text) => text.split("\n"))) {
    const name = JSON.parse(lines[0]);

    names.push(name);
    for (let number = 1; number < lines.length; number++) {
      const text = lines[number].trim();
      const line = text && parseOrNull(text);

      if (isUsable(line))
        events.push(eventOf(line, false));
      else if (text)
        damage.push({name, number, text, outcome: salvage(text, events)});
    }
  }
  events.sort((one, other) => one.time - other.time);
  return {names, events, damage};
}
