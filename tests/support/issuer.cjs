// An OpenID provider on the package oidc-provider. Clients get JWT access tokens for the resource that they name.
const [modules, issuer, host, port, keysFile] = process.argv.slice(2);
const { readFileSync } = require("node:fs");

import(require.resolve("oidc-provider", { paths: [modules] })).then(({ default: Provider }) => {
  const client = (name) => ({
    client_id: name,
    client_secret: "secret",
    grant_types: ["client_credentials"],
    redirect_uris: [],
    response_types: [],
  });
  const provider = new Provider(issuer, {
    clients: ["alice", "bob"].map(client),
    jwks: JSON.parse(readFileSync(keysFile)),
    ttl: { ClientCredentials: 3600 },
    features: {
      devInteractions: { enabled: false },
      clientCredentials: { enabled: true },
      resourceIndicators: {
        getResourceServerInfo: (_context, audience) => ({ audience, scope: "read write", accessTokenFormat: "jwt" }),
      },
    },
  });
  provider.listen(Number(port), host);
});
