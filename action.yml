name: benchgrid
description: Fails a pull request that makes a PyTorch model slower, or changes its answers
inputs:
  config:
    description: KEY=VALUE words, with no space inside one. They beat those of benchgrid.yaml.
    default: ""
  base:
    description: The commit to compare with. By default the target of a pull request, or the last commit before a push.
    default: ""
  working-directory:
    description: The folder that holds benchgrid.yaml
    default: .
  artifact:
    description: The name under which the run is uploaded. Each job of a matrix needs its own.
    default: benchgrid
runs:
  using: composite
  steps:
    - name: Install benchgrid
      shell: bash
      run: python -m pip install --quiet "$GITHUB_ACTION_PATH"
    - name: Compare
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        CONFIG: ${{ inputs.config }}
        BASE: ${{ inputs.base }}
        TARGET: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.event.before }}
        ARTIFACT: ${{ inputs.artifact }}
      run: |
        # GitHub checks out a merge, whose first parent is the target branch as it is now.
        if [ -z "$BASE" ] && [ "$GITHUB_EVENT_NAME" = pull_request ] && [ "$(git rev-parse HEAD)" = "$GITHUB_SHA" ]; then
          BASE=$(git cat-file commit HEAD | awk '/^parent / && !seen++ { print $2 }')
        fi
        BASE=${BASE:-$TARGET}
        if [ -z "${BASE//0/}" ] || [ "$BASE" = "$(git rev-parse HEAD)" ]; then
          echo "::error::There is no other commit to compare with. Check the change out, or set the input base."
          exit 1
        fi
        if ! git cat-file -e "$BASE^{commit}" 2>/dev/null; then
          git fetch --quiet --depth=1 origin -- "$BASE"
          BASE=FETCH_HEAD
        fi
        BASE=$(git rev-parse --short "$BASE^{commit}")
        read -r -d '' -a words <<< "$CONFIG" || true
        status=0
        benchgrid run --config baseline=none plots=false "artifact=$ARTIFACT" "${words[@]}" \
          "compare=git:$BASE,current" "results=$RUNNER_TEMP" run=benchgrid || status=$?
        if [ -f "$RUNNER_TEMP/benchgrid/diff.md" ]; then
          cat "$RUNNER_TEMP/benchgrid/diff.md" >> "$GITHUB_STEP_SUMMARY"
        fi
        exit "$status"
    - name: Keep the run
      if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/benchgrid
