import { openStore } from '../../store/open-store.ts';
import { temporaryFolder } from '../support/folders.ts';
import { storeConformance } from './conformance.ts';

storeConformance(() => openStore(temporaryFolder()));
