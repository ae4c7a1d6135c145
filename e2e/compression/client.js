// Follows a script with a WebSocket class, a browser's or that of ws, and resolves to a report. See compression_test.go.
export function follow(WebSocketClass, script) {
  return new Promise((resolve) => {
    const socket = new WebSocketClass(script.url);
    const report = { extensions: "", messages: [], code: 0 };
    socket.onopen = () => {
      report.extensions = socket.extensions;
      for (const request of script.requests) socket.send(request);
    };
    socket.onmessage = ({ data }) => {
      if (report.messages.push(data) === script.expect) socket.send(" ".repeat(script.oversize));
    };
    socket.onerror = () => {}; // the close that follows is reported
    socket.onclose = ({ code }) => resolve({ ...report, code });
  });
}
