// Which system this is, as addons' names spell it, and why an addon would not load on it.

import { vendored } from './lazy.js';

export const PLATFORM = `${process.platform}-${process.arch}`;

/** The endings of the addons that could be for this platform. Linux has one for each C library. */
export const TARGETS = ({ linux: ['-gnu', '-musl'], win32: ['-msvc'] }[process.platform as string] ?? ['']).map(
  (abi) => PLATFORM + abi,
);

/** Those that a release has addons for. */
const PREBUILT = ['linux-x64', 'linux-arm64', 'darwin-x64', 'darwin-arm64', 'win32-x64'];
export const IS_PREBUILT = PREBUILT.includes(PLATFORM);

/** The one of `TARGETS` that this system needs. Finding out reads files, so an import asks only when it must. */
export function ownTarget(): string {
  return TARGETS.length > 1 && vendored('libc').familySync() === 'musl' ? TARGETS[1] : TARGETS[0];
}

const FROM_GIT = 'install it from git, which builds the addon here';

/** What the system's `complaint` about the addon at `path` means, and what to do. `ownPackage` is the one that fits. */
export function explainFailure(path: string, complaint: string, ownPackage: string): string {
  const target = TARGETS.find((name) => path.endsWith(`${name}.node`));
  if (target !== undefined && target !== ownTarget()) {
    const [built, found] = target.endsWith('musl') ? ['musl', 'glibc'] : ['glibc', 'musl, as Alpine does'];
    return `It was built for ${built}, and this system has ${found}. Install ${ownPackage}, or remove Weft and ${FROM_GIT}`;
  }
  const glibc = /GLIBC_([\d.]+)/.exec(complaint)?.[1];
  if (glibc !== undefined) {
    return (
      `It needs glibc ${glibc} or later, and this system has ${vendored('libc').versionSync()}. ` +
      `A release's addon, ${ownPackage}, needs 2.28. Install that, or remove Weft and ${FROM_GIT}`
    );
  }
  if (process.platform === 'win32' && /module could not be found|module not found/i.test(complaint)) {
    return "A library that it needs is missing. Install Microsoft's Visual C++ Redistributable";
  }
  if (/failed to map segment|not permitted|permission denied|disallowed by system policy/i.test(complaint)) {
    return 'The system does not let it run from there. Install Weft on a disk that may hold programs';
  }
  return `It is damaged, or was built for another system. Install Weft again on this machine, or ${FROM_GIT}`;
}
