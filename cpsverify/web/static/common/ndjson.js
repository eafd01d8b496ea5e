// Decoding of a byte stream with one JSON value on each line.

export async function* decodeJsonLines(byteStream) {
  const reader = byteStream.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = chunk.value.split("\n");
    lines[0] = partialLine + lines[0];
    partialLine = lines.pop();
    for (const line of lines) yield JSON.parse(line);
  }
}
