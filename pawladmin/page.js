"use strict";

const REFRESH_MS = 2000;
const BEHIND_SECONDS = 10;
const LISTED_PARTITIONS = 8;
const base = location.pathname.replace(/\/?$/, "/");

// h makes an element from "tag.class.class". Strings become text nodes, which is
// why no key or error can become markup.
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const isSVG = ["svg", "polyline", "polygon"].includes(tag);
  const element = isSVG ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const child of children.flat()) {
    if (child?.constructor === Object) {
      for (const [name, value] of Object.entries(child)) element.setAttribute(name, value);
    } else if (child || child === 0) {
      element.append(child);
    }
  }
  return element;
}

// patch changes only what differs, so that a selection, a scroll position and an
// opened list survive a refresh.
function patch(shown, wanted) {
  const children = [...wanted.childNodes];
  while (shown.childNodes.length > children.length) shown.lastChild.remove();
  children.forEach((child, i) => {
    const old = shown.childNodes[i];
    if (!old) {
      shown.append(child);
    } else if (old.nodeName !== child.nodeName) {
      old.replaceWith(child);
    } else if (child.nodeType === Node.TEXT_NODE) {
      if (old.data !== child.data) old.data = child.data;
    } else {
      for (const name of new Set([...old.getAttributeNames(), ...child.getAttributeNames()])) {
        const value = child.getAttribute(name);
        if (name === "open" || value === old.getAttribute(name)) continue;
        value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
      }
      patch(old, child);
    }
  });
}

const number = (n) => n.toLocaleString("en", { maximumFractionDigits: n < 10 ? 1 : 0 });
const compact = (n) => n.toLocaleString("en", { notation: "compact", maximumSignificantDigits: n < 1000 ? 3 : 2 });
const known = (offset) => (offset < 0 ? "?" : String(offset));
const bytes = (n) => (n < 1024 ? `${n} B` : n < 1 << 20 ? `${number(n / 1024)} KiB` : `${number(n / (1 << 20))} MiB`);
const clock = (time) => new Date(time).toLocaleTimeString("en-GB");
const between = (from, to) => Math.max(0, (new Date(to) - new Date(from)) / 1000);

function duration(s) {
  if (s === 0) return "0 s";
  if (s < 0.0001) return "< 0.1 ms";
  if (s < 1) return `${number(s * 1000)} ms`;
  if (s < 120) return `${number(s)} s`;
  if (s < 7200) return `${number(s / 60)} min`;
  return s < 172800 ? `${number(s / 3600)} h` : `${number(s / 86400)} days`;
}

const p99 = (histogram) => (histogram.count ? `≈ ${duration(histogram.p99)}`.replace("≈ <", "<") : "–");
const tile = (label, value, note, tone = "") => h(`div.tile.${tone}`, h("span.label", label), h("b", value), h("span.note", note));

// table takes columns as [heading, class, cell].
function table(name, columns, rows) {
  return h("div.scroll", h(`table.${name}`,
    h("thead", h("tr", columns.map(([heading, style]) => h(`th.${style}`, heading)))),
    h("tbody", rows.map((row) => h("tr", columns.map(([, style, cell]) => h(`td.${style}`, cell(row))))))));
}

function problems(status) {
  return h("ul.problems", status.problems.map((p) => h(`li.${p.verdict}`, { "data-kind": p.kind },
    h("div.what",
      h("b", p.message[0].toUpperCase() + p.message.slice(1)),
      h("span.note", [p.topic, p.kind, p.since && `${duration(Math.round(between(p.since, status.time)))} ago`].filter(Boolean).join(" · "))),
    p.cause && h("code", p.cause))));
}

// rates turns a running total into a rate at each sample but the first.
function rates(history, total) {
  return history.slice(1).map((sample, i) => [sample.time, (sample[total] - history[i][total]) / (between(history[i].time, sample.time) || 1)]);
}

// chart takes lines as [name, class, points], with each point a [time, value].
function chart(now, lines) {
  const all = lines.flatMap(([, , points]) => points);
  const span = Math.max(60, ...all.map(([time]) => between(time, now)));
  const highest = Math.max(1, ...all.map(([, value]) => value));
  const step = 10 ** Math.floor(Math.log10(highest));
  const top = Math.ceil(highest / step) * step;
  const x = (time) => (100 - (100 * between(time, now)) / span).toFixed(2);
  const shapes = lines.filter(([, , points], i) => points.length > 1 && (i === 0 || points.some(([, value]) => value > 0))).flatMap(([, style, points]) => {
    const line = points.map(([time, value]) => `${x(time)},${(100 - (100 * value) / top).toFixed(2)}`).join(" ");
    return [h(`polygon.${style}`, { points: `${x(points[0][0])},100 ${line} ${x(points.at(-1)[0])},100` }), h(`polyline.${style}`, { points: line })];
  });
  return h("figure",
    h("figcaption", lines.map(([name, style]) => h(`span.key.${style}`, name))),
    h("div.y", h("span", compact(top)), h("span", "0")),
    h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": lines[0][0] }, shapes),
    h("div.x", h("span", `${duration(Math.round(span))} ago`), h("span", "now")));
}

function records(topic) {
  const shown = topic.records.slice(0, 5);
  const tones = { stuck: "failing", slow: "warning", retrying: "warning" };
  const columns = [
    ["State", "", (r) => h(`span.badge.${tones[r.state] ?? ""}`, r.state)],
    ["Partition", "n", (r) => r.partition],
    ["Offset", "n", (r) => known(r.offset)],
    ["Key", "key-text", (r) => h("code", r.key)],
    ["Attempts spent", "n", (r) => r.attempts],
    ["Started", "n", (r) => `${duration(r.seconds)} ago`],
    ["Age", "n", (r) => duration(r.age_seconds)],
    ["Latest error", "error", (r) => h("code", r.error)],
  ];
  const more = topic.records.slice(shown.length);
  return h("div",
    h("h3", "Oldest records ", h("span.note", `${number(topic.running)} running, ${number(topic.retrying)} retrying`)),
    shown.length ? table("records", columns, shown) : h("p.note", "None is running or retrying."),
    more.length > 0 && h("details", h("summary", `${more.length} more`), table("records", columns, more)));
}

function partitionTone(p) {
  if (p.stalled) return "failing";
  if (p.state === "assigned" || p.state === "leaving") return "moving";
  if (p.lag > 0) return p.lag_seconds >= BEHIND_SECONDS ? "warning" : "busy";
  return "idle";
}

function partitions(topic) {
  const all = topic.partitions;
  if (all.length === 0) return h("div", h("h3", "Partitions"), h("p.note", "The group has given this instance none."));
  const columns = [
    ["Partition", "n", (p) => p.id],
    ["State", "", (p) => h(`span.badge.${partitionTone(p)}`, p.stalled ? `${p.state}, stalled` : p.state)],
    ["Lag", "n", (p) => (p.end < 0 ? "?" : number(p.lag))],
    ["Behind by", "n", (p) => duration(p.lag_seconds)],
    ["Not moved for", "n", (p) => duration(p.stalled_seconds)],
    ["Watermark", "n", (p) => known(p.watermark)],
    ["Log end", "n", (p) => known(p.end)],
    ["In memory", "n", (p) => `${number(p.buffered)} (${bytes(p.buffered_bytes)})`],
  ];
  if (all.length <= LISTED_PARTITIONS) return h("div", h("h3", "Partitions"), table("partitions", columns, all));
  const legend = { idle: "caught up", busy: "working", warning: `${BEHIND_SECONDS} s behind`, failing: "stalled", moving: "changing owner" };
  const worst = all.filter((p) => p.lag > 0).sort((a, b) => b.lag_seconds - a.lag_seconds).slice(0, 5);
  return h("div",
    h("h3", `${all.length} partitions `, Object.entries(legend).map(([tone, name]) => h(`span.badge.${tone}`, name))),
    h("div.grid", all.map((p) => h(`span.${partitionTone(p)}`, { title: `Partition ${p.id}: lag ${number(p.lag)}, ${duration(p.lag_seconds)} behind` }, p.id))),
    h("div", worst.length > 0 && table("worst", columns, worst)),
    h("details", h("summary", `All ${all.length} partitions`), table("partitions", columns, all)));
}

function topicSection(status, topic) {
  const { counts, breaker, history } = topic;
  const has = (kind) => status.problems.some((p) => p.kind === kind && p.topic === topic.name);
  const done = rates(history, "done");
  const lags = [...history.map((sample) => [sample.time, sample.lag]), [status.time, topic.lag]];
  return h("section",
    h("h2", topic.name, " ", topic.paused && h("span.badge.warning", "paused")),
    h("div.tiles",
      tile("Done a second", done.length ? number(done.at(-1)[1]) : "–", `${number(counts.handled)} handled, ${number(counts.duplicates)} duplicates`),
      tile("Lag", number(topic.lag), `oldest ${duration(topic.lag_seconds)}`, has("partition_stalled") ? "failing" : ""),
      tile("Handler p99", p99(topic.handler_seconds), `limit ${duration(topic.time_limit_seconds)}, ${counts.stuck} stuck`, counts.stuck ? "failing" : has("handler_slow") ? "warning" : ""),
      tile("Commit p99", p99(topic.commit_seconds), `median batch ${Math.ceil(topic.batch_records.p50)}`, has("commit_failing") ? "failing" : ""),
      tile("Dead letters", number(counts.dead_letters), `${number(counts.failures)} failed attempts`, has("dead_letters") ? "warning" : ""),
      breaker.open ? tile("Breaker", "open", `for ${duration(Math.round(between(breaker.since, status.time)))}`, "failing") : tile("Breaker", "closed", "")),
    h("div.charts",
      chart(status.time, [["Records done a second", "done", done], ["Failed attempts", "failed", rates(history, "failures")]]),
      chart(status.time, [["Lag in records", "lag", lags]])),
    records(topic),
    partitions(topic));
}

function consumerSection(status) {
  const { outbox } = status;
  const tone = (...kinds) => status.problems.find((p) => kinds.includes(p.kind))?.verdict ?? "";
  const outboxTone = tone("relay_failing", "outbox_ageing", "outbox_refused");
  const pauses = status.process_pause_seconds;
  const longPauses = pauses.counts.reduce((sum, count, i) => sum + (pauses.bounds[i] <= 0.1 ? 0 : count), 0);
  const stale = outbox && between(outbox.measured, status.time) > 10;
  return h("section",
    h("h2", outbox ? "Outbox and group" : "Group"),
    h("div.tiles",
      outbox ? [
        tile("Outbox", number(outbox.waiting + outbox.held), `${number(outbox.held)} held, ${number(outbox.sent)} sent`, outboxTone),
        tile("Oldest in the outbox", duration(outbox.age_seconds), stale && `as of ${clock(outbox.measured)}`, outboxTone),
      ] : [],
      tile("Offset commit p99", p99(status.offset_commit_seconds), `${number(status.offset_commit_failures)} failed`, tone("offset_commit_failing")),
      tile("Rebalances", number(status.rebalances), "since the start", tone("not_in_group")),
      tile("Process pauses", number(longPauses), "over 100 ms")));
}

function headline(tone, summary) {
  const words = { ok: "OK", warning: "Warning", failing: "Failing", silent: "No answer" };
  document.body.className = tone;
  document.title = `${words[tone]} · pawl`;
  patch(document.getElementById("summary"), h("h1", h("span.word", words[tone]), " ", summary));
}

function show(status) {
  headline(status.verdict, status.summary);
  document.getElementById("identity").textContent = `pawl · group ${status.group} · ${status.phase} · ${clock(status.time)}`;
  patch(document.getElementById("state"), h("main", problems(status), status.topics.map((topic) => topicSection(status, topic)), consumerSection(status)));
}

async function refresh() {
  try {
    // The origin keeps a path that begins with two slashes from naming a host.
    const response = await fetch(`${location.origin}${base}status.json`, { signal: AbortSignal.timeout(5000) });
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    show(await response.json());
  } catch (error) {
    headline("silent", `The process does not answer (${error.message}). What follows is out of date.`);
  }
  setTimeout(refresh, REFRESH_MS);
}

for (const link of document.querySelectorAll("footer a")) link.href = location.origin + base + link.textContent;
refresh();
