import { InputError } from '../core/errors.ts';

/** An error in a recipe. `place` is the dotted path of the key, such as `stages.rl.steps`. */
export function mistake(place: string, message: string): InputError {
  return new InputError(`${place}: ${message}`);
}

/** Adds the place in the recipe to an InputError from code that does not know it. */
export async function at<T>(place: string, work: () => T | Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    throw error instanceof InputError && !error.message.startsWith(place) ? mistake(place, error.message) : error;
  }
}
