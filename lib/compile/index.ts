// Running faster, and seeing where the time goes.

export { compile, explain } from './compile.js';
export { profile, type Profile, type ProfileRow } from './profile.js';
