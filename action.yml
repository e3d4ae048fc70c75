name: Verbatim
description: Gives the later steps of a job an RDMA adapter made of software

inputs:
  options:
    description: >-
      Options of `verbatim env`, such as `--device roce`. Quotes group words, and nothing is expanded.
    default: ''
  tarball:
    description: >-
      The path of a tarball from `make dist`. Without one, Verbatim is built from this action's source.
    default: ''
  namespaces:
    description: >-
      Whether to allow user namespaces on a runner that forbids them, for the full kind of `verbatim cluster`.
    default: 'true'

outputs:
  prefix:
    description: The folder in which Verbatim is installed
    value: ${{ steps.install.outputs.prefix }}

runs:
  using: composite
  steps:
    - id: install
      shell: bash
      env:
        INPUT_OPTIONS: ${{ inputs.options }}
        INPUT_TARBALL: ${{ inputs.tarball }}
        INPUT_NAMESPACES: ${{ inputs.namespaces }}
      run: '"$GITHUB_ACTION_PATH/tools/github-action"'
