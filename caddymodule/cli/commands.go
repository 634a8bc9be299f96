package cli

import "github.com/spf13/cobra"

// commands are the verbs of `caddy guard`.
var commands = []func(*options) *cobra.Command{
	statusCommand,
	topCommand,
	bansCommand,
	explainCommand,
	resetCommand,
	banCommand,
	unbanCommand,
	exemptCommand,
	setCommand,
	modeCommand,
	usageCommand,
	grantCommand,
	overridesCommand,
	refreshCommand,
	replayCommand,
	testCommand,
	dashboardCommand,
	versionCommand,
}
