// Solves the puzzle, stores the pass as a cookie and repeats the request.
// It has its own SHA-256, since plain HTTP has no crypto.subtle, and works in
// short slices on the page's own thread, since a policy may forbid workers.
// Comments take whole lines, which are removed before the page is sent.
(() => {
  "use strict";
  const add = (tag, properties, to = document.body) => to.appendChild(Object.assign(document.createElement(tag), properties));

  // Loads an address in a window, or posts a field to it.
  function send(href, field, target) {
    add("meta", { name: "referrer", content: field ? "same-origin" : "no-referrer" }, document.head);
    if (!field) return target.location.replace(href);
    const form = add("form", { method: "post", action: href, target: target === window ? "_self" : "_top" });
    add("input", { type: "hidden", ...field }, form);
    form.submit();
  }

  // This script also runs in the frame that sendCrossSite makes.
  const box = document.getElementById("guard-challenge");
  if (!box) {
    onmessage = ({ source, data }) => {
      if (source !== parent) return;
      send(data.href, data.field, top);
      parent.postMessage(0, "*");
    };
    return;
  }

  const ownText = document.currentScript.text;
  const [progress, status, button] = box.children;
  const { puzzle, difficulty, lifetime, domain, then, note } = box.dataset;
  const secure = location.protocol === "https:";
  const cookieName = (secure ? domain ? "__Secure-" : "__Host-" : "") + box.dataset.cookie;
  const mostReloads = 3;

  function show(state, action, onclick) {
    const say = (name) => box.getAttribute("data-say-" + name);
    box.dataset.state = state;
    status.textContent = say(state);
    progress.hidden = state === "resend" || state.startsWith("no-");
    Object.assign(button, { textContent: say(action), hidden: !action, onclick });
  }

  // The constants of SHA-256 are the fractions of the roots of the first primes.
  const primes = [];
  for (let n = 2; primes.length < 64; n++) {
    if (primes.every((p) => n % p)) primes.push(n);
  }
  const fraction = (root) => (root % 1) * 2 ** 32;
  const initial = Int32Array.from(primes.slice(0, 8), (p) => fraction(Math.sqrt(p)));
  const constants = Int32Array.from(primes, (p) => fraction(Math.cbrt(p)));

  // One block: ten words of puzzle, three of solution, and the padding.
  const words = new Int32Array(64);
  for (let i = 0; i < 40; i++) words[i >> 2] |= puzzle.charCodeAt(i) << (24 - 8 * (i & 3));
  words[13] = 1 << 31;
  words[15] = 52 * 8;

  // Spells sixteen bits as four letters from A to P.
  const letters = (n) => 0x41414141 + ((n & 0xf000) << 12 | (n & 0xf00) << 8 | (n & 0xf0) << 4 | n & 0xf);

  // Tries the 256 solutions from first, and leaves one that works in words.
  function search(first, w, k, shift) {
    w[10] = letters(first / 2 ** 32);
    w[11] = letters(first >>> 16);
    for (let n = first & 0xffff, end = n + 256; n < end; n++) {
      w[12] = letters(n);
      for (let i = 16; i < 64; i++) {
        const x = w[i - 15], y = w[i - 2];
        w[i] = w[i - 16] + w[i - 7] + ((x >>> 7 | x << 25) ^ (x >>> 18 | x << 14) ^ x >>> 3) + ((y >>> 17 | y << 15) ^ (y >>> 19 | y << 13) ^ y >>> 10) | 0;
      }
      let a = initial[0], b = initial[1], c = initial[2], d = initial[3], e = initial[4], f = initial[5], g = initial[6], h = initial[7];
      for (let i = 0; i < 64; i++) {
        const t = h + ((e >>> 6 | e << 26) ^ (e >>> 11 | e << 21) ^ (e >>> 25 | e << 7)) + (e & f ^ ~e & g) + k[i] + w[i] | 0;
        const u = ((a >>> 2 | a << 30) ^ (a >>> 13 | a << 19) ^ (a >>> 22 | a << 10)) + (a & b ^ a & c ^ b & c) | 0;
        h = g; g = f; f = e; e = d + t | 0; d = c; c = b; b = a; a = t + u | 0;
      }
      if ((a + initial[0]) >>> shift === 0) return true;
    }
    return false;
  }

  function solution() {
    let text = "";
    for (let i = 40; i < 52; i++) text += String.fromCharCode(words[i >> 2] >>> (24 - 8 * (i & 3)) & 0xff);
    return text;
  }

  // Reading cookies throws in a sandboxed frame.
  function cookies(prefix) {
    try {
      return document.cookie.split("; ").filter((pair) => pair.startsWith(prefix)).join();
    } catch {
      return "";
    }
  }

  // Any change shows that cookies work: another tab may write just after this one.
  function setCookie(name, rest) {
    const before = cookies(name);
    try {
      document.cookie = `${name}${rest}; Path=/; ${secure ? "Secure; SameSite=None" : "SameSite=Lax"}`;
    } catch {
      return false;
    }
    return cookies(name) !== before;
  }

  // SameSite=None lets a post from a sign-in or payment page bring the pass. In another site's
  // frame, only a partitioned cookie may be kept. Its name tells the server to renew it as one.
  function store(pass) {
    const rest = `=${pass}; Max-Age=${lifetime}` + (domain && "; Domain=" + domain);
    return setCookie(cookieName, rest) || secure && setCookie(cookieName + "_framed", rest + "; Partitioned");
  }

  // The note tells the server how the first request came, so the second is not made without it.
  function leaveNote() {
    const name = (secure ? "__Host-" : "") + note;
    setCookie(name, "; Max-Age=60" + (secure ? "; Partitioned" : ""));
    return cookies(name);
  }

  // Counts the reloads in a row that led back here. It goes by when this page was
  // asked for, so a slow answer does not start the count again.
  function reloadsSoFar() {
    try {
      const [count, at] = JSON.parse(sessionStorage.getItem(cookieName)) || [0, 0];
      return Date.now() - performance.now() - at < 5000 ? count : 0;
    } catch {
      return 0;
    }
  }

  function noteReloads(count) {
    try {
      sessionStorage.setItem(cookieName, JSON.stringify([count, Date.now()]));
      return true;
    } catch {
      return false;
    }
  }

  const reloads = reloadsSoFar();

  // Browsers hide a link's #:~:text= from location, but not from these.
  const textLink = [window.navigation && navigation.currentEntry && navigation.currentEntry.url, (performance.getEntriesByType("navigation")[0] || {}).name]
    .find((address) => /#.*:~:/.test(address));
  const here = location.href;
  const cameFromHere = document.referrer.startsWith(location.origin + "/");

  function rename(address) {
    try {
      history.replaceState(null, "", address);
      return true;
    } catch {
      return false;
    }
  }

  // A sandboxed frame belongs to no site. So the browser itself withholds SameSite cookies from
  // what the frame asks for, from the redirects that follow, and from a later reload.
  function sendCrossSite(field, afterwards) {
    const frame = add("iframe", { hidden: true, sandbox: "allow-scripts allow-forms allow-downloads allow-top-navigation" });
    const giveUp = setTimeout(() => {
      frame.remove();
      send(here, field, window);
      afterwards();
    }, 5000);
    addEventListener("message", ({ source }) => {
      if (source !== frame.contentWindow) return;
      clearTimeout(giveUp);
      afterwards();
    });
    frame.onload = () => frame.contentWindow.postMessage({ href: here, field }, "*");
    frame.srcdoc = `<body><script>${ownText}<${"/"}script>`;
  }

  function repeat() {
    if (!leaveNote()) return show("no-cookies", "try-again", finish);
    show("done");
    const input = box.querySelector("input");
    const field = input && { name: input.name, value: input.value };
    // Browsers scroll to a link's text only if the page itself loads it again.
    const crossSite = then === "repeat-cross-site" && secure && top === window && !cameFromHere && (field || !textLink);
    let afterwards = () => {};
    if (field) {
      // The post gets a history entry of its own. Going back to this one must not post again.
      rename(cameFromHere ? document.referrer : "/");
      addEventListener("pageshow", ({ persisted }) => persisted && history.back());
    } else if (textLink || here.includes("#")) {
      // A reload does not scroll to the fragment, and going to the same address only scrolls.
      // So the page takes another address until the request has begun.
      const address = here.split("#")[0];
      if (!rename(address + (address.includes("?") ? "&" : "?"))) return location.reload();
      afterwards = () => rename(here);
    } else if (!crossSite) {
      return location.reload();
    }
    if (crossSite) return sendCrossSite(field, afterwards);
    send(textLink || here, field, window);
    afterwards();
  }

  function goBack() {
    show("ready");
    if (top !== window) return parent.postMessage("caddy-guard-pass", "*");
    if (cameFromHere) return location.replace(document.referrer);
    if (history.length > 1) return history.back();
    location.replace("/");
  }

  function startOver() {
    noteReloads(0);
    repeat();
  }

  // A reload that cannot be counted could loop, so it is left to the visitor.
  function finish() {
    progress.value = 1;
    if (then === "return") return goBack();
    if (then === "ask" || then === "offer") return show("resend", then === "offer" && "send-again", () => location.reload());
    if (reloads >= mostReloads) return show("no-entry", "try-again", startOver);
    if (!noteReloads(reloads + 1)) return show("ready", "continue", repeat);
    repeat();
  }

  const keep = () => store(puzzle + solution()) ? finish() : show("no-cookies", "try-again", keep);

  // Timers are slowed in a background tab, and messages are not.
  const slices = new MessageChannel();
  const passesAtStart = cookies(cookieName);
  let tried = 0;
  function work(milliseconds) {
    // Another tab may have earned a pass meanwhile.
    if (cookies(cookieName).length >= passesAtStart.length && cookies(cookieName) !== passesAtStart) return finish();
    for (const until = performance.now() + milliseconds; performance.now() < until; tried += 256) {
      if (search(tried, words, constants, 32 - difficulty)) return keep();
    }
    // The chance of having been done by now, which is all the progress there is.
    progress.value = 1 - Math.exp(-tried / 2 ** difficulty);
    slices.port2.postMessage(0);
  }
  slices.port1.onmessage = () => work(30);
  show("working");
  // Chromium passes on the right to scroll to a link's text only while this page is being parsed.
  work(textLink ? 2000 : 0);
})();
