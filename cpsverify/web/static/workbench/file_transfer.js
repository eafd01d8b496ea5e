// Files between the browser and the user's disk.

const MAX_FILE_BYTES = 16 * 2 ** 20;

/** Decode UTF-8, or UTF-16 with a byte order mark, and end every line with a line feed. */
export function decodeText(bytes) {
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.subarray(0, 2).join()] ?? "utf-8";
  return new TextDecoder(encoding).decode(bytes).replace(/\r\n?/g, "\n");
}

/** Return {name, text} for each File of `fileList`. */
export function readFiles(fileList) {
  return Promise.all(
    [...fileList].map(async (file) => {
      if (file.size > MAX_FILE_BYTES) throw new Error(`${file.name} is larger than the limit of 16 MB.`);
      return { name: file.name, text: decodeText(new Uint8Array(await file.arrayBuffer())) };
    }),
  );
}

export function downloadFile({ name, text }) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  link.download = name.split("/").at(-1);
  link.click();
  URL.revokeObjectURL(link.href);
}
