# Shared by the scripts in this directory, which run from the project's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

PYTHON_VERSION=$(cat .python-version)
QT=${QT:-pyqt6} # or pyside6
VENV=${VENV:-.venv}
export QT_API=$QT PYTEST_QT_API=$QT
# A dependency with no wheel is an error, never a build from source.
export PIP_ONLY_BINARY=:all: PIP_DISABLE_PIP_VERSION_CHECK=1

install_packages() {
    # dpkg-query fails on a package that it has never seen, so count the installed ones.
    if [ "$(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>&1 | grep -c '^installed$')" -lt $# ]; then
        local as_root=(env DEBIAN_FRONTEND=noninteractive)
        [ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
        "${as_root[@]}" apt-get update -q
        "${as_root[@]}" apt-get install -qy --no-install-recommends "$@"
    fi
}

# What Qt and OpenGL need to open a window on a virtual display.
install_display() {
    install_packages xvfb xauth libgl1 libgl1-mesa-dri libglx-mesa0 libegl1 libglib2.0-bin \
        libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4 libxcb-image0 libxcb-keysyms1 \
        libxcb-randr0 libxcb-render-util0 libxcb-xinerama0 libxcb-shape0 libdbus-1-3 \
        fontconfig fonts-dejavu-core
}

run_on_display() {
    xvfb-run -a -s "-screen 0 1600x1000x24" "$@"
}

has_required_version() {
    [ "$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" = "$PYTHON_VERSION" ]
}

# Print the path of an interpreter of $PYTHON_VERSION, or fail with installation instructions.
find_python() {
    local name=python$PYTHON_VERSION candidates candidate
    if [ -n "${PYTHON:-}" ]; then
        candidates=$PYTHON
    else
        candidates=$(
            type -ap "$name" python3 || true
            uv python find --system "$PYTHON_VERSION" 2>/dev/null || true
            printf '%s\n' "${PYENV_ROOT:-$HOME/.pyenv}/versions/$PYTHON_VERSION"*/bin/python3
        )
    fi
    while IFS= read -r candidate; do
        if has_required_version "$candidate"; then
            # A pyenv shim selects its version by directory, so resolve it here.
            "$candidate" -c 'import sys; print(sys.executable)'
            return
        fi
    done <<<"$candidates"
    local cause="none was found"
    [ -z "${PYTHON:-}" ] || cause="PYTHON=$PYTHON is not that version"
    cat >&2 <<MESSAGE
napari-texseg needs Python $PYTHON_VERSION, but $cause.
Install it with one of these commands, then run this script again:

    uv python install $PYTHON_VERSION
    pyenv install $PYTHON_VERSION
    conda create -y -p ~/$name -c conda-forge python=$PYTHON_VERSION && export PYTHON=~/$name/bin/python
    sudo apt-get install $name $name-venv    # where the distribution has it
MESSAGE
    return 1
}

# Create a virtual environment in $1, unless it has one of the required version.
create_venv() {
    if [ -x "$1/bin/pip" ] && has_required_version "$1/bin/python"; then
        return
    fi
    local interpreter options=()
    interpreter=$(find_python)
    "$interpreter" -c "import ensurepip" 2>/dev/null || install_packages "python$PYTHON_VERSION-venv"
    if [ -f "$1/pyvenv.cfg" ] && ! has_required_version "$1/bin/python"; then
        if [ "$1" != .venv ]; then
            echo "VENV=$1 is not an environment of Python $PYTHON_VERSION. Choose another path." >&2
            return 1
        fi
        echo "Recreating .venv with Python $PYTHON_VERSION."
        options=(--clear)
    fi
    "$interpreter" -m venv "${options[@]}" "$1"
}

# Install the checkout into $VENV with the extras in $1.
install_project() {
    create_venv "$VENV"
    echo "Installing into $VENV. The first time takes a few minutes."
    "$VENV/bin/pip" install --quiet --editable ".[$1]"
}
