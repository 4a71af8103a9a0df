// The address is the whole state of a view: links, zooms and forms change it, and the server draws it.
(() => {
  const REFRESH_MS = 15000;
  // Late samples may still change a range that ended this recently.
  const SETTLED_MS = 600000;
  const byId = (id) => document.getElementById(id);
  const here = () => location.pathname + location.search;
  const given = () => new URLSearchParams(location.search);
  let waitingFor = null;
  let dragging = false;

  function address(path, parameters, changes = {}) {
    const next = new URLSearchParams(parameters);
    for (const [name, value] of Object.entries(changes)) {
      if (value) next.set(name, value);
      else next.delete(name);
    }
    const query = next.toString().replaceAll("%3A", ":");
    return query ? `${path}?${query}` : path;
  }

  function kept(...names) {
    return [...given()].filter(([name]) => names.includes(name));
  }

  async function request(quietly) {
    const visit = { url: here(), number: Date.now() + Math.random() };
    waitingFor = visit;
    byId("loading").hidden = quietly;
    const status = await fetch("/api/v1/status").then((reply) => reply.status, () => 0);
    // The session has ended; the server's page says how to sign in again.
    if (status === 401) location.reload();
    const answers = status === 200;
    byId("offline").hidden = answers;
    if (waitingFor !== visit) return;
    if (answers) {
      window.dash_clientside.set_props("visit", { data: visit });
    } else {
      waitingFor = null;
      byId("loading").hidden = true;
    }
  }

  function show() {
    for (const link of document.querySelectorAll("[data-page]")) {
      link.href = address(link.dataset.page, kept("cluster", "from", "to"));
      link.classList.toggle("chosen", link.dataset.page === location.pathname);
    }
    for (const link of document.querySelectorAll("[data-age]")) {
      link.href = address(location.pathname, given(), { from: link.dataset.age, to: "" });
      link.classList.toggle("chosen", link.dataset.age === given().get("from") && !given().has("to"));
    }
    for (const name of ["from", "to"]) {
      byId("range").elements[name].value = (given().get(name) || "").replace(/T(.*)Z$/, " $1");
    }
    byId("ask").elements.q.value = given().get("q") || "";
    request(false);
  }

  function go(url) {
    const before = location.pathname;
    if (url !== here()) history.pushState(null, "", url);
    if (location.pathname !== before) scrollTo(0, 0);
    show();
  }

  function refresh() {
    const end = given().get("to") || "";
    const settled = Date.parse(/(Z|[+-]\d\d:\d\d)$/.test(end) ? end : `${end}Z`) < Date.now() - SETTLED_MS;
    const busy = waitingFor && Date.now() - waitingFor.number < 8 * REFRESH_MS;
    const reading = dragging || String(getSelection()) !== "" || document.querySelector(".marking[open]");
    if (!document.hidden && !busy && !reading && !(settled && byId("offline").hidden)) request(true);
  }

  function stamp(plotlyTime, round) {
    const [day, clock = "00:00"] = plotlyTime.split(" ");
    const seconds = round(Date.parse(`${day}T${clock.length < 5 ? `${clock}:00` : clock}Z`) / 1000);
    return new Date(seconds * 1000).toISOString().replace(".000", "");
  }

  function theme(name) {
    if (name) document.documentElement.dataset.theme = name;
  }

  window.dash_clientside = Object.assign(window.dash_clientside || {}, {
    fabriclens: {
      drawn(visit) {
        if (!visit) return show();
        if (visit.number !== waitingFor?.number) return;
        const asked = !byId("loading").hidden;
        waitingFor = null;
        byId("loading").hidden = true;
        setTimeout(() => {
          document.title = [document.querySelector("h1")?.textContent, "fabriclens"].filter(Boolean).join(" · ");
          if (asked) byId("episode")?.scrollIntoView({ block: "nearest" });
        }, 300);
      },
      chartEvent() {
        for (const { value } of window.dash_clientside.callback_context.triggered) {
          const link = value?.points?.map((point) => point.customdata).find((data) => typeof data === "string");
          if (link) return go(link);
          if (value?.["xaxis.range[0]"] && value["xaxis.range[1]"]) {
            const range = { from: stamp(value["xaxis.range[0]"], Math.floor), to: stamp(value["xaxis.range[1]"], Math.ceil) };
            return go(address(location.pathname, given(), range));
          }
          if (value?.["xaxis.autorange"]) return go(address(location.pathname, given(), { from: "", to: "" }));
        }
      },
    },
  });

  theme(localStorage.getItem("theme"));
  byId("theme").addEventListener("click", () => {
    const dark = getComputedStyle(document.documentElement).getPropertyValue("--dark").trim() === "1";
    localStorage.setItem("theme", dark ? "light" : "dark");
    theme(localStorage.getItem("theme"));
  });
  byId("ask").addEventListener("submit", (event) => {
    event.preventDefault();
    const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
    go(address("/ask", kept("cluster"), { q: event.target.elements.q.value.trim(), tz: zone }));
  });
  byId("range").addEventListener("submit", (event) => {
    event.preventDefault();
    go(address(location.pathname, given(), Object.fromEntries(new FormData(event.target))));
  });
  addEventListener("click", (event) => {
    const link = event.target.closest?.("a[href]");
    if (!link || link.origin !== location.origin || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(link.pathname + link.search);
  });
  addEventListener("popstate", show);
  addEventListener("fabriclens:changed", show);
  addEventListener("pointerdown", () => (dragging = true), true);
  for (const end of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(end, () => (dragging = false), true);
  setInterval(refresh, REFRESH_MS);
})();
