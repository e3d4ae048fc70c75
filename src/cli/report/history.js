// What the events add up to: hosts and their processes, the faults in force, and the likely cause.

// In the order in which they cover each other on the timeline, the topmost first.
const GROUPS = {
  error: "Errors",
  report: "Reports",
  fault: "Faults",
  event: "Events",
  state: "States",
  other: "Other",
};

const FAILURE_EVENTS = /(_ERR|_ERROR|_FATAL|_UNREACHABLE|_DEVICE_REMOVAL)$/;
// Scripts stop their servers with the other signals.
const CRASH_SIGNALS = /^SIG(SEGV|BUS|ABRT|FPE|ILL|TRAP|SYS)$/;

function groupOf({kind, subject}) {
  switch (kind) {
    case "explanation":
      return "error";
    case "death":
      return CRASH_SIGNALS.test(subject) ? "error" : "other";
    case "event":
      return FAILURE_EVENTS.test(subject) ? "error" : "event";
    case "fault":
    case "inject":
    case "heal":
      return "fault";
    case "report":
    case "state":
      return kind;
    default:
      return "other";
  }
}

function isError(event) {
  return event.group === "error" || event.group === "report";
}

function entryOf(map, key, make) {
  if (!map.has(key))
    map.set(key, make());
  return map.get(key);
}

// A pid comes back in a long run, so a second start is another process.
function processOf(host, event) {
  let process = host.byPid.get(event.pid);

  if (!process || (event.kind === "start" && process.hasStarted)) {
    process = {pid: event.pid, program: event.program, begins: event.time, events: [], outages: []};
    host.byPid.set(event.pid, process);
    host.processes.push(process);
  }
  if (event.kind === "start")
    Object.assign(process, {hasStarted: true, program: event.program});
  return process;
}

// `open` has the spans that have not ended, by name. Each process tells of a fault for itself.
function mark(spans, open, name, event, begins) {
  if (begins && !open.has(name)) {
    spans.push({name, text: event.text, begins: event.time, ends: Infinity});
    open.set(name, spans.at(-1));
  } else if (!begins && open.has(name)) {
    open.get(name).ends = event.time;
    open.delete(name);
  }
}

function addToProcess(process, event) {
  process.events.push(event);
  process.ends = event.time;
  process.isCommand ||= event.kind === "run";
  process.hasEnded ||= ["exit", "death", "verdict"].includes(event.kind);
  if (event.subject === "IBV_EVENT_PORT_ERR" || event.subject === "IBV_EVENT_PORT_ACTIVE") {
    const port = event.text.replace(event.subject, "");

    process.downPorts ??= new Map();
    mark(process.outages, process.downPorts, port, event, event.subject.endsWith("ERR"));
  }
}

function historyOf(events) {
  const origin = events[0]?.time ?? 0;
  const hosts = new Map();
  const faults = [];
  const inForce = new Map();

  for (const event of events) {
    const host =
        entryOf(hosts, event.host, () => ({name: event.host, byPid: new Map(), processes: []}));

    event.time -= origin;
    event.group = groupOf(event);
    event.process = processOf(host, event);
    addToProcess(event.process, event);
    if (event.kind === "inject" || event.kind === "heal")
      mark(faults, inForce, event.subject, event, event.kind === "inject");
  }

  const {compare} = new Intl.Collator("en", {numeric: true});

  return {
    origin,
    duration: events.at(-1)?.time ?? 0,
    events,
    hosts: [...hosts.values()].sort((one, other) => compare(one.name, other.name)),
    faults,
    cause: events.find(isError),
  };
}

// The last fault that struck or came into force before an event, and was not lifted again.
function faultBefore(events, effect) {
  const lifted = new Set();

  for (let i = events.indexOf(effect) - 1; i >= 0; i--) {
    if (events[i].kind === "heal")
      lifted.add(events[i].subject);
    else if (events[i].group === "fault" && !lifted.has(events[i].subject))
      return events[i];
  }
  return undefined;
}

// The index of the first event at that time or later.
function indexAt(events, time) {
  let low = 0;

  for (let high = events.length; low < high;) {
    const middle = (low + high) >> 1;

    if (events[middle].time < time)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}
