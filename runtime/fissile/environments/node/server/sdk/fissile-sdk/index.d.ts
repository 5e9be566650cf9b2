// Times are in seconds.

interface Target {
  path?: string;
  headers?: Record<string, string>;
}
interface Expiry {
  ttl?: number;
}
interface MapOptions extends Target {
  concurrency?: number;
  timeout?: number;
}

export function call<T = any>(name: string, value?: unknown, options?: Target & { timeout?: number }): Promise<T>;
export function spawn<T = any>(name: string, value?: unknown, options?: Target & { delay?: number; key?: string }): Promise<Invocation<T>>;
export function map<T = any>(name: string, values: Iterable<unknown>, options: MapOptions & { returnExceptions: true }): Promise<(T | FissileError)[]>;
export function map<T = any>(name: string, values: Iterable<unknown>, options?: MapOptions): Promise<T[]>;

export class Invocation<T = any> {
  constructor(id: string);
  readonly id: string;
  result(options?: { timeout?: number }): Promise<T>;
  status(): Promise<Record<string, any>>;
  cancel(): Promise<boolean>;
}

export class State {
  constructor(name?: string);
  get<T = any>(key: string, fallback?: T): Promise<T>;
  entry<T = any>(key: string, fallback?: T): Promise<{ value: T; version: number }>;
  set(key: string, value: unknown, options?: Expiry): Promise<number>;
  compareAndSwap(key: string, version: number, value: unknown, options?: Expiry): Promise<boolean>;
  update<T = any>(key: string, change: (value: T) => T | Promise<T>, fallback?: T, options?: Expiry): Promise<T>;
  increment(key: string, by?: number, options?: Expiry): Promise<number>;
  delete(key: string): Promise<void>;
  keys(prefix?: string): Promise<string[]>;
}
export const state: State;

export class FissileError extends Error {
  code: string;
  status: number;
}
export class TimeoutError extends FissileError {}
export class CallError extends FissileError {
  function: string;
  cause: string;
  invocationId: string;
  traceback: string;
  body: unknown;
}
export class MapError extends FissileError {
  results: unknown[];
  errors: Map<number, FissileError>;
}
