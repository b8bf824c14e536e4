// lds.js SLOT END_LSN
// Prints what one poll of @graphile/lds delivers.
const PgLogicalDecoding = require("@graphile/lds/dist/pg-logical-decoding").default;

const [slotName, end] = process.argv.slice(2);
const client = new PgLogicalDecoding("", { slotName, tablePattern: "public.*" });

client.getChanges(end).then((changes) => {
  changes.forEach((change) => console.log(JSON.stringify(change)));
  process.exit(0);
});
