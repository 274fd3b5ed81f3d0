/** An engine's open models by name, which its sampler and its learner share. */
export class OpenModels<Model extends { trainable: boolean }> {
  readonly #byName = new Map<string, Model>();

  refuseOpen(name: string): void {
    if (this.#byName.has(name)) throw new Error(`A model named ${name} is open already.`);
  }

  add(name: string, model: Model): void {
    this.#byName.set(name, model);
  }

  remove(name: string): Model | undefined {
    const found = this.#byName.get(name);
    this.#byName.delete(name);
    return found;
  }

  find(name: string): Model {
    const found = this.#byName.get(name);
    if (!found) throw new Error(`No model named ${name} is open.`);
    return found;
  }

  trained(name: string): Model {
    if (!this.find(name).trainable) throw new Error(`The model ${name} was not opened for training.`);
    return this.find(name);
  }
}
