# Packages, and the checks of deploy/. The Makefile includes this; docs/installing.md has the tools that it needs.

DIST := $(TARGET)/dist

.PHONY: deb static check-packages check-deploy

deb: build
	mkdir -p "$(DIST)"
	rm -f "$(DIST)"/racewatch_*.deb
	deploy/debian/build.sh "$(RACEWATCH)" "$(DIST)"

static: build-deps
	deploy/static.sh "$(DIST)/racewatch"

check-packages: deb static
	deploy/check-packages.sh "$(DIST)"/racewatch_*.deb "$(DIST)/racewatch"

# Builds nothing, so it is quick enough for CI.
check-deploy:
	promtool test rules deploy/prometheus/alerts.test.yml
	deploy/check-monitoring.py
	systemd-analyze security --offline=true --threshold=45 deploy/systemd/racewatch.service | tail -n 1; \
		exit "$${PIPESTATUS[0]}"
