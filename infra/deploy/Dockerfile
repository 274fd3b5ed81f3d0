# From the root of a checkout: docker build -f infra/deploy/Dockerfile -t temper .
FROM node:22-bookworm-slim AS build
WORKDIR /opt/temper
COPY package.json package-lock.json ./
# Without scripts, npm does not download its own libtensorflow, which needs CUDA 11.
RUN npm ci --ignore-scripts
COPY . .
RUN npm run build && npm prune --omit=dev --ignore-scripts

FROM node:22-bookworm-slim
# bubblewrap, util-linux and python3 are the verifiers' sandbox. g++ compiles TensorFlow's binding.
# python3-venv lets a worker set the torch engine up, and Triton needs python3-dev to compile its launchers.
# hadolint ignore=DL3008
RUN apt-get update \
 && apt-get install --yes --no-install-recommends bubblewrap ca-certificates g++ python3 python3-dev python3-venv \
    tini util-linux \
 && rm -rf /var/lib/apt/lists/* \
 && install -d -o node -g node /var/cache/temper /var/lib/temper
COPY --from=mambaorg/micromamba:2 /bin/micromamba /usr/local/bin/micromamba
WORKDIR /opt/temper
COPY --from=build /opt/temper/package.json ./
COPY --from=build /opt/temper/node_modules node_modules
COPY --from=build /opt/temper/bin bin
COPY --from=build /opt/temper/dist dist
COPY --from=build /opt/temper/recipes recipes
RUN ln -s /opt/temper/bin/temper.js /usr/local/bin/temper

USER 1000:1000
ENV TEMPER_CACHE=/var/cache/temper NVIDIA_DRIVER_CAPABILITIES=compute,utility
# A build sees no GPU, so it is told which TensorFlow the workers will want: cuda or cpu.
ARG DEVICE=cuda
RUN CONDA_OVERRIDE_CUDA=12.9 node --input-type=module --eval " \
      import { ensureTensorflow } from './dist/infra/toolchain/tensorflow.js'; \
      const { packageFolder } = await ensureTensorflow({ gpu: process.env.DEVICE === 'cuda' }); \
      if (!packageFolder.includes('-' + process.env.DEVICE + '-')) throw new Error('No build for this DEVICE.');" \
 && micromamba clean --all --yes

WORKDIR /var/lib/temper
# tini reaps what each sandbox leaves behind, and passes SIGTERM on.
ENTRYPOINT ["tini", "--", "temper"]
CMD ["worker"]
