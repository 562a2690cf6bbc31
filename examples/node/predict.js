// npm install && node predict.js loans age=45 income=79000
const grpc = require("@grpc/grpc-js");
const loader = require("@grpc/proto-loader");

const contract = loader.loadSync("nearvote/v1/service.proto", {
  includeDirs: [`${__dirname}/../../proto`],
  longs: String,
  oneofs: true,
});
const { NearVote } = grpc.loadPackageDefinition(contract).nearvote.v1;
const client = new NearVote(process.env.NEARVOTE_SERVER ?? "127.0.0.1:50051", grpc.credentials.createInsecure());

// The server reads numbers and dates from text too.
const [model, ...pairs] = process.argv.slice(2);
const fields = Object.fromEntries(pairs.map((pair) => pair.split("=")).map(([name, text]) => [name, { stringValue: text }]));

client.predict({ model, rows: [{ fields: { fields } }] }, { deadline: Date.now() + 10_000 }, (error, answer) => {
  client.close();
  const failure = error?.details ?? answer.plain[0].error;
  if (failure) throw new Error(failure);
  for (const { target, value } of answer.plain[0].predictions) console.log(`${target}: ${value[value.kind]}`);
});
