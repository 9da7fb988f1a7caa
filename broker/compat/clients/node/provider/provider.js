// An OpenID Connect provider on loopback. The harness's provider module describes its argument.

const { createPrivateKey } = require("node:crypto");
const { pathToFileURL } = require("node:url");

const { port, lifetime, keys, clients } = JSON.parse(process.argv[2]);
const ALGORITHMS = { RSA: "RS256", EC: "ES256", OKP: "EdDSA" };

async function main() {
  const { default: Provider } = await import(pathToFileURL(require.resolve("oidc-provider")));
  const jwks = keys.map((pem) => createPrivateKey(pem).export({ format: "jwk" }));
  const alg = ALGORITHMS[jwks[0].kty];
  const provider = new Provider(`http://127.0.0.1:${port}`, {
    jwks: { keys: jwks },
    clients,
    clientDefaults: {
      grant_types: ["client_credentials"],
      response_types: [],
      id_token_signed_response_alg: alg,
    },
    ttl: { ClientCredentials: lifetime, AccessToken: lifetime, IdToken: lifetime },
    issueRefreshToken: (_, client) => client.grantTypeAllowed("refresh_token"),
    extraTokenClaims: (_, token) => ({ tenant: token.accountId ?? token.clientId }),
    features: {
      clientCredentials: { enabled: true },
      resourceIndicators: {
        enabled: true,
        defaultResource: () => "urn:kafka",
        useGrantedResource: () => true,
        getResourceServerInfo: (_, resource) => ({
          scope: "kafka",
          audience: resource,
          accessTokenFormat: "jwt",
          jwt: { sign: { alg } },
        }),
      },
    },
  });
  provider.listen(port, "127.0.0.1");
}

main();
