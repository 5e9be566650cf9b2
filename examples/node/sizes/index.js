import bytes from "bytes";

export default async ({ request }) => ({
  status: 200,
  body: `${bytes.format(Number(request.query.bytes) || 0)}\n`,
});
