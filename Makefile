OTP ?= 28.3.3
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
COLLECTION := .work/collections/ansible_collections/erlmcp/beam

export ANSIBLE_COLLECTIONS_PATH := $(CURDIR)/.work/collections
export ANSIBLE_HOME := $(CURDIR)/.work/ansible
export PATH := $(BIN):$(PATH)
# Some releases of cryptography warn about an import inside Ansible.
export PYTHONWARNINGS := ignore:DSA is deprecated

.PHONY: install test slow extended crash bench bench-sessions compat docs lint dev packages

install: $(VENV)/ansible.ok $(COLLECTION)
	@$(BIN)/ansible-playbook -i localhost, -c local tools/install-here.yml \
		-e '{"otp_version": "$(OTP)", "ansible_python_interpreter": "$(BIN)/python"}' $(ARGS)

test: dev
	$(BIN)/pytest -n 2 --dist loadfile -m 'not slow and not extended' $(ARGS)

slow: dev
	$(BIN)/pytest -n 2 --dist worksteal -m slow $(ARGS)

# The newest ansible-core, whose controller needs Python 3.12, against hosts with the oldest Python that we support.
compat: $(COLLECTION)
	test -x .work/py3.9/bin/python || micromamba create -qy -p $(CURDIR)/.work/py3.9 -c conda-forge python=3.9
	test -x .work/py3.12/bin/python || micromamba create -qy -p $(CURDIR)/.work/py3.12 -c conda-forge python=3.12
	TEST_HOST_PYTHON=$(CURDIR)/.work/py3.9/bin/python $(MAKE) test VENV=.work/newest PYTHON=.work/py3.12/bin/python \
		ARGS='-m compat $(ARGS)'

docs: dev
	$(BIN)/python tools/make_reference.py

extended: dev
	$(BIN)/pytest -m extended $(ARGS)

crash: dev
	CRASH_POINTS=all $(BIN)/pytest -v tests/crash/test_sweeps.py tests/crash/test_role.py $(ARGS)

bench: dev
	$(BIN)/python -m benchmarks.speed --kerl '$(KERL)' $(ARGS)

bench-sessions: dev
	PYTHONPATH=.work/collections $(BIN)/python -m benchmarks.sessions $(ARGS)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	MYPYPATH=.work/collections $(BIN)/mypy -p ansible_collections.erlmcp.beam.plugins
	$(BIN)/ansible-lint --offline
	$(BIN)/python tools/make_reference.py --check

dev: packages $(VENV)/dev.ok $(COLLECTION)

packages:
	@sh tools/system-packages.sh

$(VENV)/ansible.ok:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Ansible needs Python 3.11 or later: run make PYTHON=<a newer python>")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'ansible-core>=2.19' requests
	@touch $@

$(VENV)/dev.ok: $(VENV)/ansible.ok requirements-dev.txt
	$(BIN)/pip install --quiet -r requirements-dev.txt
	@touch $@

# Ansible finds a collection only under this path. Linking the whole checkout would make a loop.
$(COLLECTION):
	@mkdir -p $@
	@for part in galaxy.yml meta playbooks plugins roles; do ln -s ../../../../../$$part $@/$$part; done
