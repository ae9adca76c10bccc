// The server's token, which lasts as long as the tab.
const KEY = `relfit token ${new URL(".", location.href).pathname}`;

export const token = {
  get: () => sessionStorage.getItem(KEY),
  // A header cannot carry other characters, and no token has them.
  set(text) {
    if (text) sessionStorage.setItem(KEY, text.replace(/[^ -~]/g, "?"));
    else sessionStorage.removeItem(KEY);
  },
};

export const authorization = () => (token.get() ? { Authorization: `Bearer ${token.get()}` } : {});
