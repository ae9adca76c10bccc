// Starts Swagger UI, which shares the tab's token with the model's page.
import { authorization, token } from "./token.js";

// Only a caller with the token is told the model's inputs.
async function show() {
  const reply = await fetch("openapi.json", { headers: authorization() });
  // A proxy may serve all this under a path of its own.
  const servers = [{ url: new URL(".", location.href).href.slice(0, -1) }];
  viewer.specActions.updateSpec(JSON.stringify({ ...(await reply.json()), servers }));
}

const following = (read) => (action) => (given) => {
  action(given);
  if (read(given) === token.get()) return;
  token.set(read(given));
  show();
};

const wrapActions = {
  authorize: following((given) => given.token.value),
  logout: following(() => null),
};

const viewer = globalThis.SwaggerUIBundle({
  dom_id: "#viewer",
  validatorUrl: null,
  tryItOutEnabled: true,
  defaultModelsExpandDepth: 0,
  plugins: [() => ({ statePlugins: { auth: { wrapActions } } })],
});
await show();
if (token.get()) viewer.preauthorizeApiKey("token", token.get());
