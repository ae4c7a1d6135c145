export type { Book, Level, Table } from "./books.js";
export { Client, connect, type Options, type State } from "./client.js";
export { compareDecimals } from "./decimal.js";
export { BrokerError, UnknownOutcomeError } from "./errors.js";
export type { EventFrame, Frame, Json, Notice, OutOfSync, SubscribeOptions, ViewOptions } from "./frames.js";
export type { SocketConstructor } from "./link.js";
export type { Session } from "./session.js";
export type { Subscription } from "./stream.js";
export type { ApiKey } from "./tokens.js";
