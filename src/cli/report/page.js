// The page around the timeline. What came from a log is only ever set as text, never as markup.

const PAGE_LENGTH = 200;
const MOST_DAMAGE_SHOWN = 1000;
const LONGEST_DAMAGE_SHOWN = 3000;

const $ = (id) => document.getElementById(id);
const logs = readLogs([...document.querySelectorAll("script.log")].map((log) => log.textContent));
const run = historyOf(logs.events);
const wholeRun = Math.max(run.duration, SHORTEST_VIEW);

const view = {
  from: 0,
  to: wholeRun,
  hiddenGroups: new Set(),
  words: [],
  only: null, // the timeline's row of a host or a process
  chosen: null,
  listed: [], // the events in view that pass the filters
  first: 0,   // of those, the first on this page of the table
  passes: (event) => event.passes,
};

function element(tag, text = "") {
  return Object.assign(document.createElement(tag), {textContent: text});
}

function tint(target, group) {
  target.style.setProperty("--colour", `var(--${group})`);
}

function counted(count, noun, plural = `${noun}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
}

function lengthOf(seconds) {
  return seconds < 1 ? `${(seconds * 1000).toFixed(seconds < 0.01 ? 3 : 1)} ms` :
                       `${seconds.toFixed(2)} s`;
}

function clockOf(time) {
  return `${new Date((run.origin + time) * 1000).toISOString().replace("T", " ").slice(0, -1)} UTC`;
}

function placeOf(event) {
  return `At ${event.time.toFixed(6)} s, in ${event.program} (${event.pid}) on ${event.host}`;
}

function verdictText(status) {
  if (status === undefined)
    return "no verdict: the log ends first";
  return /^\d/.test(status) ? `exit status ${status}` : `ended by ${status}`;
}

// A script's own commands begin later and end sooner than the run that it is in.
function showHeader() {
  const command = run.events.find((event) => event.kind === "run");
  const verdict = command?.process.events.find((event) => event.kind === "verdict");
  const users = run.hosts.map((host) => host.processes.filter((process) => !process.isCommand));

  document.title = `${logs.names.join(", ")}: Verbatim report`;
  $("command").textContent = $("command").title = command?.text ?? "";
  $("summary").textContent = [
    logs.names.join(", "),
    ...(run.events.length ? [clockOf(0), lengthOf(run.duration)] : []),
    counted(users.filter((each) => each.length).length, "host"),
    counted(users.flat().length, "process", "processes"),
    counted(run.events.length, "event"),
  ].join(" · ");
  $("verdict").hidden = !command;
  $("verdict").textContent = verdictText(verdict?.subject);
  tint($("verdict"), !verdict ? "other" : verdict.subject === "0" ? "event" : "error");
}

function showDamage() {
  const {damage} = logs;
  const count = counted(damage.length, "line is", "lines are");
  const lines = damage.slice(0, MOST_DAMAGE_SHOWN).map(({name, number, outcome, text}) => {
    return `${name}:${number}, ${outcome}: ${text.slice(0, LONGEST_DAMAGE_SHOWN)}`;
  });

  if (damage.length > lines.length)
    lines.push(`and ${counted(damage.length - lines.length, "more line")}`);
  $("damage").hidden = !damage.length;
  $("damage-summary").textContent = `${count} damaged. All that could be read is shown below.`;
  $("damage-lines").append(...lines.map((line) => element("li", line)));
}

// A call that a fault makes fail needs no explanation, so that fault may be all there is to show.
function showCause() {
  const event = run.cause ?? run.events.find((each) => each.group === "fault");
  const fault = run.cause && faultBefore(run.events, run.cause);

  $("cause").hidden = false;
  tint($("cause"), run.cause ? "error" : event ? "fault" : "event");
  $("cause-heading").textContent = run.cause ?
      "The first error, and the likely cause" :
      `No error was logged${event ? ". The first fault" : ""}`;
  $("cause-text").textContent = event?.text ?? "";
  $("cause-place").textContent = event ? placeOf(event) : "";
  $("cause-fault").textContent =
      fault ? `${lengthOf(event.time - fault.time)} before it: ${fault.text}` : "";
  $("cause-show").hidden = !event;
  $("cause-show").onclick = () => {
    const reach = Math.max(2 * (event.time - (fault ?? event).time), wholeRun / 100);

    clearFilters();
    zoom(event.time - reach, event.time + reach);
    choose(event);
  };
}

function showGroups() {
  $("groups").replaceChildren();
  for (const [group, title] of Object.entries(GROUPS)) {
    const count = run.events.reduce((sum, event) => sum + (event.group === group), 0);
    const button = element("button", `${title} ${count.toLocaleString("en")}`);
    const icon = element("canvas");

    drawMark(Object.assign(penFor(icon, 14, 14), {fillStyle: colourOf(group)}), group, 7, 7);
    button.prepend(icon);
    button.disabled = !count;
    button.setAttribute("aria-pressed", !view.hiddenGroups.has(group));
    button.onclick = () => {
      if (!view.hiddenGroups.delete(group))
        view.hiddenGroups.add(group);
      button.setAttribute("aria-pressed", !view.hiddenGroups.has(group));
      filter();
    };
    $("groups").append(button);
  }
}

function rowOf(event) {
  const row = element("tr");
  const cells =
      [event.time.toFixed(6), event.host, `${event.program} ${event.pid}`, event.kind, event.text];

  tint(row, event.group);
  row.append(...cells.map((text) => element("td", text)));
  row.firstChild.title = clockOf(event.time);
  row.classList.toggle("cause", event === run.cause);
  row.classList.toggle("chosen", event === view.chosen);
  if (event === run.cause)
    row.lastChild.prepend(element("mark", "likely cause"));
  row.onclick = () => {
    $("events").querySelector(".chosen")?.classList.remove("chosen");
    row.classList.add("chosen");
    view.chosen = event;
    timeline.reveal(event);
    timeline.draw();
  };
  return row;
}

function showPage(first) {
  const events = view.listed.slice(first, first + PAGE_LENGTH);
  const range =
      `${(first + 1).toLocaleString("en")} to ${(first + events.length).toLocaleString("en")} of `;
  const others = run.events.length - view.listed.length;

  view.first = first;
  $("events").replaceChildren(...events.map(rowOf));
  $("list").scrollTop = 0;
  $("shown").textContent = (events.length < view.listed.length ? range : "") +
      counted(view.listed.length, "event") +
      (others ? `. The zoom and the filters leave out ${others.toLocaleString("en")}.` : "");
  $("earlier").disabled = first === 0;
  $("later").disabled = first + PAGE_LENGTH >= view.listed.length;
}

// Turns the table to an event that is listed.
function turnTo(event) {
  const index = view.listed.indexOf(event);

  showPage(Math.max(index - (index % PAGE_LENGTH), 0));
  if (index >= 0)
    $("list").scrollTop = $("events").children[index % PAGE_LENGTH].offsetTop - 130;
}

function refresh() {
  const inView =
      run.events.slice(indexAt(run.events, view.from), indexAt(run.events, view.to + 1e-7));

  view.listed = inView.filter(view.passes);
  turnTo(view.chosen ?? run.cause);
  $("next-error").disabled = !view.listed.some(isError);
  $("zoom-all").disabled = $("zoom-out").disabled = view.from === 0 && view.to === wholeRun;
  timeline.draw();
}

function matches(event) {
  event.haystack ??= [
    event.host, event.program, event.pid, event.qp, event.kind, event.subject, event.text
  ].join(" ").toLowerCase();
  return view.words.every((word) => event.haystack.includes(word));
}

function filter() {
  const {host, process, label} = view.only ?? {};

  view.words = $("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const event of run.events) {
    event.passes = !view.hiddenGroups.has(event.group) && (!host || event.host === host.name) &&
        (!process || event.process === process) && (!view.words.length || matches(event));
  }
  $("only").hidden = !view.only;
  $("only").textContent = `Only ${label?.slice(0, 40)} ${process?.pid ?? ""} ×`;
  refresh();
}

function clearFilters() {
  view.hiddenGroups.clear();
  $("search").value = "";
  showGroups();
  isolate(null);
}

function isolate(row) {
  view.only = row === view.only ? null : row;
  filter();
}

function zoom(from, to) {
  const length = Math.min(Math.max(to - from, SHORTEST_VIEW), wholeRun);

  view.from = Math.min(Math.max(from, 0), wholeRun - length);
  view.to = view.from + length;
  refresh();
}

// About the chosen event or else the likely cause, if that is in view.
function zoomBy(factor) {
  const {from, to} = view;
  const time = (view.chosen ?? run.cause)?.time;
  const middle = time >= from && time <= to ? time : (from + to) / 2;

  zoom(middle - ((to - from) * factor) / 2, middle + ((to - from) * factor) / 2);
}

function choose(event) {
  view.chosen = event;
  turnTo(event);
  timeline.reveal(event);
  timeline.draw();
}

function chooseNextError() {
  const after = view.listed.indexOf(view.chosen ?? run.cause);

  choose(view.listed.find((event, i) => i > after && isError(event)) ?? view.listed.find(isError));
}

function tipOf([event, ...others], span) {
  const more = others.length ? `, with ${counted(others.length, "more event")} here` : "";

  if (event)
    return `${event.text}\n${placeOf(event)}${more}`;
  if (!span)
    return "";
  return `${span.text}\nFrom ${span.begins.toFixed(6)} s, ` +
      (span.ends < Infinity ? `for ${lengthOf(span.ends - span.begins)}` : "to the end");
}

function hover(pointer, events, span) {
  const tip = $("tip");

  tip.textContent = pointer ? tipOf(events, span) : "";
  tip.hidden = !tip.textContent;
  if (tip.hidden)
    return;
  tip.style.left = 0; // so that it is measured with all the room there is
  tip.style.left =
      `${Math.max(Math.min(pointer.clientX + 12, innerWidth - tip.offsetWidth - 20), 0)}px`;
  tip.style.top = `${Math.min(pointer.clientY + 16, innerHeight - tip.offsetHeight - 4)}px`;
}

const timeline = new Timeline($("timeline"), run, view, {zoom, choose, isolate, hover});

$("search").oninput = filter;
$("only").onclick = () => isolate(null);
$("zoom-in").onclick = () => zoomBy(1 / 3);
$("zoom-out").onclick = () => zoomBy(3);
$("zoom-all").onclick = () => zoom(0, wholeRun);
$("next-error").onclick = chooseNextError;
$("earlier").onclick = () => showPage(view.first - PAGE_LENGTH);
$("later").onclick = () => showPage(view.first + PAGE_LENGTH);

showHeader();
showDamage();
showCause();
showGroups();
if (run.cause)
  timeline.reveal(run.cause);
filter();
