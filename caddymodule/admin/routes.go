package admin

var routes = []route{}
