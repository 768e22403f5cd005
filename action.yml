name: bisect-ort
description: Checks ONNX models in ONNX Runtime, and uploads a minimal repro of each one that fails.
inputs:
  paths:
    description: Models and folders, one on each line.
    required: true
  command:
    description: check runs the models. scan only matches them with known faults, and needs no GPU.
    default: check
  ep:
    description: The execution provider. By default dml if the runtime has it, else cpu. scan needs one.
    default: ""
  arguments:
    description: Further arguments of the command, one on each line.
    default: ""
  python-version:
    description: The Python that the tool is installed into.
    default: "3.11"
  artifact-name:
    description: The name of the artifact that holds the repros.
    default: bisect-ort-repros
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false
    - name: Install and check
      shell: bash
      env:
        BASE_PYTHON: ${{ steps.python.outputs.python-path }}
        COMMAND: ${{ inputs.command }}
        PATHS: ${{ inputs.paths }}
        EP: ${{ inputs.ep }}
        ARGUMENTS: ${{ inputs.arguments }}
      run: bash "$GITHUB_ACTION_PATH/scripts/action.sh"
    - if: ${{ always() }}
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact-name }}
        if-no-files-found: ignore
        # Not report.html or names.json, which keep the real names under --anonymize.
        path: |
          bisect-ort-check/**/repro.zip
          bisect-ort-check/**/issue.md
