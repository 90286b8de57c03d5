export * from '../core/rules.js';
