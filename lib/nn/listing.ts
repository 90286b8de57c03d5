// The arguments of `namedParameters` and `namedBuffers`.

import { flag, nameArguments, readOptions, text } from '../core/rules.js';
export interface ListOptions {
  /** Goes in front of each key, with a dot. */
  prefix?: string;
  /** False leaves out what belongs to submodules. */
  recurse?: boolean;
}

export type ListArguments = [options?: ListOptions] | [prefix: string, recurse?: boolean | Omit<ListOptions, 'prefix'>];

/** `find` lists the members: all, or with `children` only the module's own. */
export function listMembers<T>(
  owner: string,
  args: ListArguments,
  find: (traversal: 'once' | 'children') => [string, T][],
): [string, T][] {
  if (args.length === 0) return find('once');
  const given = nameArguments<ListOptions>(owner, args, ['prefix', 'recurse']);
  const { prefix, recurse } = readOptions<Required<ListOptions>>(owner, given, {
    prefix: [text, ''],
    recurse: [flag, true],
  });
  return find(recurse ? 'once' : 'children').map(([key, member]) => [prefix ? `${prefix}.${key}` : key, member]);
}
