// Package bots says which crawler a request claims to be, and whether its address agrees.
//
// A claim is a product token in the User-Agent. A proof is the operator's published ranges,
// or reverse DNS that resolves back. No request waits for either, so the price is that a
// real crawler's first requests from a new address may count as anyone's.
package bots

import (
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/api"
)

// The categories.
const (
	search  = "search"
	ai      = "ai"
	seo     = "seo"
	preview = "preview"
	monitor = "monitor"
	feed    = "feed"
	archive = "archive"
)

var categories = []string{search, ai, seo, preview, monitor, feed, archive}

// operator says how the crawlers of one company are verified. The zero value verifies nobody.
type operator struct {
	// ranges are the URLs of its addresses, and domains those of its reverse DNS.
	ranges, domains []string
	// partial is set where real requests may fail these checks, so that they refute no claim.
	partial bool
}

func byRanges(urls ...string) operator { return operator{ranges: urls} }
func byDNS(domains ...string) operator { return operator{domains: domains} }

func (o operator) orDNS(domains ...string) operator {
	o.domains = domains
	return o
}

func (o operator) inPart() operator {
	o.partial = true
	return o
}

var (
	nobody operator
	// Any customer of Google Cloud has a name in googleusercontent.com, so that is no proof.
	google        = byRanges("https://developers.google.com/static/crawling/ipranges/common-crawlers.json").orDNS("googlebot.com", "google.com")
	googleSpecial = byDNS("google.com")
	bing          = byRanges("https://www.bing.com/toolbox/bingbot.json").orDNS("search.msn.com")
	yandex        = byDNS("yandex.ru", "yandex.net", "yandex.com")
	anthropic     = byRanges("https://claude.com/crawling/bots.json")
	meta          = byRanges("https://www.facebook.com/peering/geofeed").orDNS("fbsv.net").inPart()
)

// table has the crawlers that matter. See [parseToken] for the marks in a token.
var table = numbered([]*crawler{
	row("googlebot", search, google, "Googlebot", "Google-InspectionTool", "Storebot-Google"),
	row("adsbot-google", search, googleSpecial, "AdsBot-Google", "Mediapartners-Google"),
	row("bingbot", search, bing, "bingbot", "msnbot", "adidxbot"),
	row("applebot", search, byRanges("https://search.developer.apple.com/applebot.json").orDNS("applebot.apple.com")),
	row("duckduckbot", search, byRanges("https://duckduckgo.com/duckduckbot.json")),
	row("yandexbot", search, yandex, "YandexBot", "compatible; Yandex*"),
	row("baiduspider", search, byDNS("baidu.com", "baidu.jp")),
	row("slurp", search, byDNS("crawl.yahoo.net").inPart(), "Yahoo! Slurp"),
	row("petalbot", search, byDNS("petalsearch.com", "aspiegel.com").inPart(), "PetalBot", "AspiegelBot"),
	row("sogou", search, byDNS("crawl.sogou.com").inPart(), "Sogou web spider", "Sogou inst spider", "Sogou News Spider", "Sogou Pic Spider"),
	row("yeti", search, byDNS("naver.com").inPart(), "^Yeti"),
	row("seznambot", search, byDNS("seznam.cz").inPart()),
	row("qwantbot", search, byDNS("qwant.com").inPart(), "Qwantbot", "Qwantify"),
	row("mojeekbot", search, byDNS("mojeek.com").inPart()),
	row("coccocbot", search, byDNS("coccoc.com").inPart()),
	row("yisouspider", search, byDNS("crawl.sm.cn").inPart()),
	row("360spider", search, nobody),
	row("kagibot", search, nobody),
	row("yacybot", search, nobody),

	row("gptbot", ai, byRanges("https://openai.com/gptbot.json")),
	row("oai-searchbot", ai, byRanges("https://openai.com/searchbot.json")),
	row("chatgpt-user", ai, byRanges("https://openai.com/chatgpt-user.json")),
	row("claudebot", ai, anthropic, "ClaudeBot", "Claude-Web", "anthropic-ai"),
	row("claude-searchbot", ai, anthropic),
	// Claude Code sends this name from its users' own machines.
	row("claude-user", ai, anthropic.inPart()),
	row("perplexitybot", ai, byRanges("https://www.perplexity.ai/perplexitybot.json")),
	row("perplexity-user", ai, byRanges("https://www.perplexity.ai/perplexity-user.json")),
	row("googleother", ai, google, "GoogleOther", "Google-CloudVertexBot"),
	row("google-agent", ai, nobody, "Google-Agent", "Gemini-Deep-Research", "Google-NotebookLM", "GoogleAgent"),
	row("meta-externalagent", ai, meta, "meta-externalagent", "meta-webindexer", "FacebookBot"),
	row("meta-externalfetcher", ai, meta),
	row("amazonbot", ai, byDNS("crawl.amazonbot.amazon")),
	row("amzn-searchbot", ai, nobody, "Amzn-SearchBot", "Amzn-User"),
	row("ccbot", ai, byRanges("https://index.commoncrawl.org/ccbot.json").orDNS("crawl.commoncrawl.org")),
	row("yandexadditional", ai, yandex, "compatible; YandexAdditional*"),
	row("bytespider", ai, nobody, "Bytespider", "TikTokSpider"),
	row("mistralai-user", ai, byRanges("https://mistral.ai/mistralai-user-ips.json").inPart()),
	row("duckassistbot", ai, nobody),
	row("cohere-ai", ai, nobody, "cohere-ai", "cohere-training-data-crawler"),
	row("deepseekbot", ai, nobody),
	row("ai2bot", ai, nobody),
	row("diffbot", ai, nobody),
	row("youbot", ai, nobody),
	row("pangubot", ai, nobody),
	row("timpibot", ai, nobody),
	row("imagesiftbot", ai, nobody),
	row("omgilibot", ai, nobody, "omgilibot", "^omgili", "Webzio-Extended"),
	row("img2dataset", ai, nobody),
	row("firecrawlagent", ai, nobody),

	row("ahrefsbot", seo, byRanges("https://api.ahrefs.com/v3/public/crawler-ip-ranges").orDNS("ahrefs.com", "ahrefs.net"), "AhrefsBot", "AhrefsSiteAudit"),
	row("semrushbot", seo, byDNS("semrush.com").inPart(), "SemrushBot", "SiteAuditBot"),
	row("mj12bot", seo, nobody),
	row("dotbot", seo, nobody, "DotBot", "rogerbot"),
	row("blexbot", seo, nobody),
	row("dataforseobot", seo, nobody),
	row("barkrowler", seo, nobody),
	row("serpstatbot", seo, nobody),
	row("seokicks", seo, nobody),
	row("megaindex", seo, nobody),
	row("screaming-frog", seo, nobody, "Screaming Frog SEO Spider"),

	row("facebookexternalhit", preview, meta, "facebookexternalhit", "facebookcatalog"),
	// Messages fetches from the sender's own device, under the names of two other crawlers.
	row("imessage", preview, nobody, "facebookexternalhit/1.1 Facebot Twitterbot"),
	row("twitterbot", preview, byDNS("twttr.com").inPart()),
	row("linkedinbot", preview, byDNS("fwd.linkedin.com").inPart()),
	row("telegrambot", preview, byRanges("https://core.telegram.org/resources/cidr.txt").inPart()),
	row("pinterestbot", preview, byDNS("pinterest.com", "pinterestcrawler.com").inPart()),
	row("bingpreview", preview, bing, "BingPreview", "MicrosoftPreview"),
	row("slackbot", preview, nobody, "Slackbot", "Slack-ImgProxy"),
	row("discordbot", preview, nobody),
	row("whatsapp", preview, nobody, "^WhatsApp"),
	row("skypeuripreview", preview, nobody),
	row("redditbot", preview, nobody),

	row("uptimerobot", monitor, byRanges("https://uptimerobot.com/inc/files/ips/IPv4andIPv6.txt").orDNS("ip.uptimerobot.com")),
	row("pingdom", monitor, byRanges("https://my.pingdom.com/probes/ipv4", "https://my.pingdom.com/probes/ipv6").inPart(), "Pingdom*"),
	row("betterstack", monitor, byRanges("https://uptime.betterstack.com/ips-by-cluster.json").inPart(), "Better Stack", "Better Uptime Bot", "BetterUptimeBot"),
	row("datadog", monitor, byRanges("https://ip-ranges.datadoghq.com/synthetics.json").inPart(), "DatadogSynthetics", "Datadog/Synthetics"),
	row("statuscake", monitor, nobody),
	row("site24x7", monitor, nobody),
	row("uptime-kuma", monitor, nobody),

	row("feedfetcher-google", feed, googleSpecial.inPart()),
	row("feedly", feed, nobody, "^Feedly", "FeedlyBot"),
	row("inoreader", feed, nobody, "^Inoreader"),
	row("feedbin", feed, nobody, "^Feedbin"),
	row("newsblur", feed, nobody, "^NewsBlur"),
	row("miniflux", feed, nobody, "^Miniflux"),
	row("freshrss", feed, nobody, "^FreshRSS"),
	row("tt-rss", feed, nobody, "Tiny Tiny RSS"),

	row("archive.org_bot", archive, byDNS("archive.org").inPart(), "archive.org_bot", "ia_archiver"),
	row("archive-it", archive, nobody),
	row("archivebot", archive, nobody),
	row("heritrix", archive, nobody),
})

// crawler is one row of the table, or one name in a catalog.
type crawler struct {
	name, category string
	tokens         []string
	operator
	// id is its place in the table, or -1 if it is from a catalog.
	id int
	// shown has one value for each proof, so that naming a crawler allocates nothing.
	shown [len(proofs)]api.Crawler
}

var proofs = [...]api.Proof{api.ProofRanges, api.ProofDNS, api.ProofImpostor, api.ProofPending, api.ProofClaimed}

// row takes the name for the token, unless tokens are given.
func row(name, category string, by operator, tokens ...string) *crawler {
	if len(tokens) == 0 {
		tokens = []string{name}
	}
	c := &crawler{name: name, category: category, tokens: tokens, operator: by, id: -1}
	for i, proof := range proofs {
		c.shown[i] = api.Crawler{Name: name, Category: category, Proof: proof}
	}
	return c
}

func numbered(rows []*crawler) []*crawler {
	for i, c := range rows {
		c.id = i
	}
	return rows
}

func (c *crawler) with(proof api.Proof) *api.Crawler { return &c.shown[slices.Index(proofs[:], proof)] }

// hasDomainOf reports whether a host name, in lower case and without its last dot, is the operator's.
func (o operator) hasDomainOf(host string) bool {
	return slices.ContainsFunc(o.domains, func(domain string) bool {
		rest, found := strings.CutSuffix(host, domain)
		return found && (rest == "" || strings.HasSuffix(rest, "."))
	})
}

// named returns the crawlers that a name or a category stands for.
func named(entry string) (found []*crawler) {
	for _, c := range table {
		if c.name == entry || c.category == entry {
			found = append(found, c)
		}
	}
	return found
}
