# A tag vX.Y.Z publishes REGISTRY/berth:X.Y.Z, and the chart as oci://REGISTRY/charts/berth.
#
# The repository variable REGISTRY is HOST/PATH, in lower case. The login is the variable REGISTRY_USERNAME with the
# secret REGISTRY_PASSWORD, or else the workflow's own token.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  check:
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
    - uses: actions/checkout@v6
      with: {persist-credentials: false}

    - name: Check the registry and the version
      run: |
        : "${REGISTRY:?set the repository variable REGISTRY to HOST/PATH}"
        version=$(yq .version charts/berth/Chart.yaml)
        if [ "$GITHUB_REF_NAME" != "v$version" ]; then
          echo "::error::The tag is $GITHUB_REF_NAME, but the chart and the binary are at $version"
          exit 1
        fi
        echo "VERSION=$version" >> "$GITHUB_ENV"

    - name: Build the image, and a chart that names it
      run: |
        docker build --tag "$REGISTRY/berth:$VERSION" .
        docker run --rm "$REGISTRY/berth:$VERSION" --version
        yq --inplace '.image.repository = strenv(REGISTRY) + "/berth"' charts/berth/values.yaml
        helm package charts/berth

    - name: Publish both
      env:
        USERNAME: ${{ vars.REGISTRY_USERNAME || github.actor }}
        PASSWORD: ${{ vars.REGISTRY_USERNAME == '' && github.token || secrets.REGISTRY_PASSWORD }}
      run: |
        docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
        helm registry login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
        docker push "$REGISTRY/berth:$VERSION"
        helm push "berth-$VERSION.tgz" "oci://$REGISTRY/charts"
