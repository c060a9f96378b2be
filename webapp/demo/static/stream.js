// Follows one Headwater subscription for as long as the page is open.
// It uses fetch because EventSource cannot send an Authorization header.

const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 5000;

// Awaits `onEvent(type, data)` for each event in turn. If that throws, the event comes again.
export async function follow({ subscription, getToken, onEvent, onInterrupted }) {
  const url = `/realtime/v1/stream?${new URLSearchParams({ sub: subscription })}`;
  let lastEventId;
  let retryMs = FIRST_RETRY_MS;
  for (;;) {
    const connection = new AbortController();
    try {
      const headers = { Authorization: `Bearer ${await getToken()}` };
      if (lastEventId) headers["Last-Event-ID"] = lastEventId;
      const response = await fetch(url, { headers, signal: connection.signal });
      if (!response.ok) throw new Error(`The stream answered ${response.status}`);
      for await (const { event, data, id } of readEvents(response.body)) {
        if (data) await onEvent(event, JSON.parse(data));
        lastEventId = id ?? lastEventId;
        retryMs = FIRST_RETRY_MS;
      }
    } catch (error) {
      console.warn(error);
    }
    connection.abort();
    onInterrupted();
    // The jitter keeps pages from all coming back at once after a restart.
    await new Promise((resolve) => setTimeout(resolve, retryMs * (0.5 + Math.random())));
    retryMs = Math.min(retryMs * 2, LONGEST_RETRY_MS);
  }
}

async function* readEvents(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const blocks = (unfinished + chunk.value).split("\n\n");
    unfinished = blocks.pop();
    yield* blocks.map(parseEvent);
  }
}

// Headwater sends each field on one line, as `name: value`.
function parseEvent(block) {
  const fields = block.split("\n").map((line) => line.split(/: ?(.*)/s, 2));
  return Object.fromEntries(fields);
}
