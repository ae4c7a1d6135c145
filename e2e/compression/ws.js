import process from "node:process";
import { json } from "node:stream/consumers";
import WebSocket from "ws";
import { follow } from "./client.js";

process.stdout.write(JSON.stringify(await follow(WebSocket, await json(process.stdin))));
