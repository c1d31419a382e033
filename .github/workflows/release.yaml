# A tag vX.Y.Z publishes the image REGISTRY/berth:X.Y.Z, the chart oci://REGISTRY/charts/berth, and a release with every file.
#
# The repository variable REGISTRY is HOST/PATH, in lower case. The login is the variable REGISTRY_USERNAME with the
# secret REGISTRY_PASSWORD, or else the workflow's own token.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  check:
    uses: ./.github/workflows/ci.yaml

  build:
    strategy:
      matrix:
        include:
        - {platform: linux-amd64, runner: ubuntu-24.04}
        - {platform: linux-arm64, runner: ubuntu-24.04-arm}
        - {platform: darwin-amd64, runner: macos-15-intel}
        - {platform: darwin-arm64, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
    - uses: actions/checkout@v6
      with: {persist-credentials: false}

    - name: Check the registry and the version
      run: |
        : "${REGISTRY:?set the repository variable REGISTRY to HOST/PATH}"
        version=$(sed -n 's/^version: //p' charts/berth/Chart.yaml)
        if [ "$GITHUB_REF_NAME" != "v$version" ]; then
          echo "::error::The tag is $GITHUB_REF_NAME, but the chart and the binary are at $version"
          exit 1
        fi

    - name: Build the binary
      run: |
        rustup toolchain install "$(.ci/toolchain)" --profile minimal
        mkdir built
        if [ "$RUNNER_OS" = Linux ]; then
          # The source must be that of the library that is linked, and the archive may have only the latest.
          sudo apt-get update
          sudo apt-get install --yes libc6-dev
          (cd built && apt-get download "glibc-source=$(dpkg-query --show --showformat='${Version}' libc6-dev)")
        fi
        make binary
        target/release/berth --version
        cp target/release/berth built

    - uses: actions/upload-artifact@v4
      with:
        name: ${{ matrix.platform }}
        path: built

  publish:
    needs: [check, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    steps:
    - uses: actions/checkout@v6
      with: {persist-credentials: false}
    - uses: actions/download-artifact@v4
      with: {path: built}
    # Cargo lists the licences of the dependencies.
    - run: rustup toolchain install "$(.ci/toolchain)" --profile minimal

    - name: Pack
      run: |
        mkdir dist
        find built -name 'glibc-source*' -exec mv {} dist ';'
        binaries=()
        for folder in built/*; do
          binaries+=("${folder#built/}=$folder/berth")
        done
        export DOWNLOAD_URL=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME
        packaging/pack dist "${binaries[@]}"

    - name: Push the image and the chart
      env:
        USERNAME: ${{ vars.REGISTRY_USERNAME || github.actor }}
        PASSWORD: ${{ vars.REGISTRY_USERNAME == '' && github.token || secrets.REGISTRY_PASSWORD }}
      run: |
        version=${GITHUB_REF_NAME#v}
        skopeo login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
        helm registry login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
        skopeo copy --all "oci-archive:dist/berth-$version-image.tar" "docker://$REGISTRY/berth:$version"
        helm push "dist/berth-$version.tgz" "oci://$REGISTRY/charts"

    - name: Publish the files
      env:
        GH_TOKEN: ${{ github.token }}
      run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes "CHANGELOG.md has the changes and the upgrade steps." dist/*
