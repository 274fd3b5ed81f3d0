import { findPython } from '../../engines/torch/python.ts';
import { sha256 } from '../../infra/files.ts';
import { announce, installOnce } from '../../infra/toolchain/install-once.ts';
import { runProgram } from '../../infra/toolchain/programs.ts';

const VERSION = '3.9.0';
const HAS_TRITON = "import importlib.util; print(bool(importlib.util.find_spec('triton')))";

/** A folder for PYTHONPATH, with which the engine's Python has Triton. A CPU's PyTorch does not bring it. */
export async function ensureTriton() {
  const python = findPython();
  if (!python || process.platform !== 'linux') return undefined;
  return installOnce(`triton-${VERSION}-${sha256(python).slice(0, 12)}`, async (folder) => {
    if ((await runProgram(python, ['-c', HAS_TRITON])).trim() === 'True') return folder;
    announce(`installing Triton ${VERSION} with pip (once)`);
    await runProgram(python, ['-m', 'pip', 'install', '--quiet', '--target', folder, `triton==${VERSION}`]);
    return folder;
  });
}
