/** Runs a recipe in a process that may be killed. Its arguments are the store, and the rest as JSON. */
import { FolderStore } from '../../../store/folder-store.ts';
import { runInProcess } from '../../support/pipeline.ts';

const [store, recipe, options] = process.argv.slice(2);
await runInProcess(new FolderStore(store), JSON.parse(recipe), JSON.parse(options));
