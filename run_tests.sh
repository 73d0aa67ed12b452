#!/usr/bin/env sh
set -eu
cd "$(dirname "$0")"
case "$*" in
  "") exec make test ;;
  --fast) exec make test-fast ;;
  --html) exec make test-html ;;
  *) echo "usage: ./run_tests.sh [--fast|--html]" >&2; exit 2 ;;
esac
