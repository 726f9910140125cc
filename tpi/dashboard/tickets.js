// The browser's half of guard.py. Only this origin, with its port, can read the storage that holds the token.
window.tpi = {
  given: new URLSearchParams(location.search).get("token"),

  fetch(address, options, token = localStorage.getItem("token")) {
    return fetch(address, { ...options, headers: { authorization: `Bearer ${encodeURIComponent(token)}` } });
  },

  // The address with a ticket that opens it once, or null if the token is refused.
  async withTicket(address, token) {
    const reply = await tpi.fetch("/ticket", { method: "POST" }, token);
    if (!reply.ok) return null;
    const granted = await reply.json();
    localStorage.setItem("token", granted.token);
    const url = new URL(address);
    url.search += `${url.search ? "&" : ""}ticket=${granted.ticket}`; // searchParams would garble names that are not UTF-8.
    return url;
  },

  async signIn() {
    const invited = tpi.given && (await tpi.withTicket(location, tpi.given));
    const address = invited || (await tpi.withTicket(location));
    if (address) location.replace(address);
    else document.querySelector("p").hidden = false;
  },
};

// Neither token nor ticket stays in the address bar, from where people copy links.
{
  const [url, pairs] = [new URL(location), location.search.slice(1).split("&")];
  url.search = pairs.filter((pair) => !/^(token|ticket)=/.test(pair)).join("&");
  history.replaceState(history.state, "", url);
}

document.addEventListener(
  "click",
  async (event) => {
    const link = event.target.closest("a[download]");
    if (!link) return;
    event.preventDefault();
    const address = await tpi.withTicket(link.href);
    if (address) Object.assign(document.createElement("a"), { href: address, download: "" }).click();
    else location.reload();
  },
  { capture: true },
);
