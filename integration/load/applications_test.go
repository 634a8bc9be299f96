package load

import (
	"crypto/md5"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/testtool"
)

const account, password = "ann", "correct-horse"

// application is a real one from Debian, and how its pages are used.
type application struct {
	// start serves it on $PORT_APP, with its files in the instance's directory.
	start func(t *testing.T, c *ct.Caddy)
	// loginPage shows the form, which posts to loginPath.
	loginPage, loginPath, userField, passwordField string
	// otherFields and cookie are what a program must add to a login.
	otherFields, cookie string
	// failure is the status of a wrong password, and mistyped and welcome are texts of the answers.
	failure           int
	mistyped, welcome string
	pages             []string
	// The file goes into fileField of uploadPage, and a click on uploadButton ends in the text uploaded.
	uploadPage, fileField, uploadButton, uploaded string
}

var csrfToken = strings.Repeat("a", 64)

var applications = map[string]application{
	"Django": {
		start:     startDjango,
		loginPage: "/admin/login/?next=/admin/", loginPath: "/admin/login/", userField: "username", passwordField: "password",
		otherFields: "csrfmiddlewaretoken=" + csrfToken, cookie: "csrftoken=" + csrfToken,
		failure: 200, mistyped: "Please enter the correct username", welcome: "Site administration",
		pages:      []string{"/admin/auth/user/", "/admin/auth/user/1/change/", "/admin/auth/group/add/", "/admin/files/document/"},
		uploadPage: "/admin/files/document/add/", fileField: "#id_file", uploadButton: "[name=_save]", uploaded: "was added successfully",
	},
	"DokuWiki": {
		start:     startDokuWiki,
		loginPage: "/doku.php?id=start&do=login", loginPath: "/doku.php", userField: "u", passwordField: "p",
		otherFields: "do=login", cookie: "theme=light",
		failure: 403, mistyped: "username or password was wrong", welcome: "Logged in as",
		pages:      []string{"/doku.php?do=index", "/doku.php?do=recent", "/doku.php?id=new&do=edit", "/doku.php?do=search&q=ann"},
		uploadPage: "/lib/exe/mediamanager.php", fileField: ".qq-upload-button input", uploadButton: "#mediamanager__upload_button", uploaded: "Done",
	},
}

// serve runs a server until the test ends, and returns once it listens.
func serve(t *testing.T, c *ct.Caddy, cmd *exec.Cmd) {
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // it was killed
	})
	ct.Eventually(t, cmd.Path+" to listen", func() bool {
		conn, err := net.Dial("tcp", c.Address("PORT_APP"))
		return err == nil && conn.Close() == nil
	})
}

func startDjango(t *testing.T, c *ct.Caddy) {
	must(t, os.CopyFS(c.Dir, os.DirFS("testdata/django")))
	django := func(args ...string) *exec.Cmd {
		cmd := exec.Command(testtool.Find(t, "django-admin"), args...)
		cmd.Dir, cmd.Env = c.Dir, append(os.Environ(), "PYTHONPATH=.", "DJANGO_SETTINGS_MODULE=settings", "DJANGO_SUPERUSER_PASSWORD="+password)
		return cmd
	}
	for _, args := range [][]string{{"migrate", "--run-syncdb"}, {"createsuperuser", "--noinput", "--username", account, "--email", "ann@example.com"}} {
		if output, err := django(args...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", args, err, output)
		}
	}
	serve(t, c, django("runserver", "--noreload", c.Address("PORT_APP")))
}

func startDokuWiki(t *testing.T, c *ct.Caddy) {
	const root = "/usr/share/dokuwiki"
	testtool.Find(t, root+"/bin/indexer.php")
	for _, folder := range strings.Fields("pages attic media media_attic media_meta meta cache index locks tmp log") {
		must(t, os.MkdirAll(c.Path("data/"+folder), 0o700))
	}
	// With updatecheck and license it would ask its makers for news, and link to an image elsewhere.
	c.WriteFile("local.php", fmt.Sprintf(`<?php $conf['savedir'] = '%s'; $conf['useacl'] = 1; $conf['updatecheck'] = 0; $conf['dnslookups'] = 0; $conf['license'] = '';`, c.Path("data")))
	c.WriteFile("acl.auth.php", "* @ALL 1\n* @user 8\n")
	c.WriteFile("users.auth.php", fmt.Sprintf("%s:%x:Ann:ann@example.com:user\n", account, md5.Sum([]byte(password))))
	// PHP's own server would run index.php for a missing file, where Apache answers 404.
	c.WriteFile("router.php", fmt.Sprintf(`<?php define('DOKU_CONF', '%s/');
		if (file_exists('%s' . parse_url($_SERVER['REQUEST_URI'], PHP_URL_PATH))) return false;
		http_response_code(404);`, c.Dir, root))
	serve(t, c, exec.Command(testtool.Find(t, "php"), "-d", "session.save_path="+c.Path("data/tmp"), "-S", c.Address("PORT_APP"), "-t", root, c.Path("router.php")))
}
