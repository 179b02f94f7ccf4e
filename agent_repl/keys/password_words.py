"""The words by which `passwords.py` reads a sentence. Each is a pattern that ignores case."""


def _any(words: str) -> str:
    """One of these, with no Latin letter before or after it."""
    return rf"(?<![a-zà-ÿ])(?:{'|'.join(words.split())})(?![a-zà-ÿ])"


def _in_any_word(stems: str) -> str:
    return "|".join(stems.split())


PASSWORD = _any(
    r"""pwd? pswd? p/w passcode pass\s?phrase pass[\s-]word (?<!ing\s)pass(?=:|\sis) p(?=:|\s?=) psk
    (?:db|root|admin|user|bind|app|my)(?:pass|pw) identified\sby mdp mot\sde\spasse senha ww
    palavra.passe contrase(?:[ñn]|ny)a has[łl]\w{1,3} hesl[oa] parol[aăeă]\w{0,3} [şs]ifre\w{0,4}
    jelsz\w{1,4} lozink\w geslo slaptažod\w+ salasan\w+ sandi\w{0,3} kata\slaluan l[öo]sen(?:et)?
    m[ậa]t\skh[ẩa]u nenosiri"""
) + _in_any_word(
    r"""|pa?s{1,3}w(?:or|ro|o|r)?[dt](?:nya)?(?![a-z]) kennwort wachtwoord l[öo]senord\w*
    passord\w* adgangskode\w* kodeord\w* парол\w* (?<!\w)пасс?(?!\w) лозинк\w κωδικ\w+ סיסמ\w+
    كلمة\s(?:ال)?(?:مرور|سر) رمز(?:\sعبور)? पासवर्ड পাসওয়ার্ড รหัสผ่าน 密码 密碼 口令 授权码
    パスワード 暗証番号 비밀번호 비번 암호 패스워드"""
)
# These have other meanings too, and give a password only if the sentence points straight at it.
WEAK = _any(
    r"(?<!ing\s)pass passwords secret auth(?:\sdefault)? clave pin code(?=\sis|:) SecureString"
)
_USERS = "admin administrator root sa postgres elastic guest"
LOGIN = _any(
    rf"""log(?:ged|ging|s)?[\s-]?(?:in|on|into)s? sign(?:ed)?[\s-]?in cred(?:ential)?s? {_USERS}
    authenticate user(?:name)? account connect(?:\sas)? access (?<!ing\s)pass(?:words)?
    (?:un)?lock(?:ed|s)? (?:en|de)crypt(?:ed)? protected oracle sqlplus s?ftp ssh smtp imap mysql\w*
    snmp\w+ openssl isql
    usu[aá]rio utilisateur identifiants? utente benutzer\w* zugang\w* anmeld\w+ gebruiker\w*
    credenciales credenziali credenciais acceso acesso"""
) + _in_any_word(
    r"""|(?:connect\w{0,20}|auth|credentials?|redis|client|login)(?==?\() auth(?=\s?=) логин доступ
    账号 帐号 用户名 ユーザー 아이디 계정"""
)

_IS = """is was are be should would will now still just actually literally
    jetzt set changed reset to as ist lautet war es est c'est era é è e er är on je
    jest là adalah ni saya nya"""
_SIGNS = r"""[\s:=>*|,"'`“‘«„「(：，—–→-]"""
_PARTICLE = r"[^\0-ɏ]{1,6}+"  # or a short word, in a script other than Latin
LINK = rf"(?:\([^()\n]{{1,30}}\)|['’]s|{_any(_IS)}|{_SIGNS}|{_PARTICLE}){{0,12}}+"
# "the password for the replica is"
OWNER_THEN_LINK = (
    r" (?:for|of|to|on|at|i|we|they|you|that|de|du|do|da|für|của|van|del|per)"
    rf" (?:[^\n.,;]|\.\w){{1,80}}(?:{_any('is was be ist lautet es est é è là')}|[:=]){_SIGNS}+"
)
INTRODUCES = rf"(?:{_any(_IS + ' use try with using enter type')}|[:=>/：]|'s){_SIGNS}*$"
CALLED_AFTERWARDS = (
    rf"\W{{0,4}}(?:{_any('is as for was ist es est als como comme')}|<-|\(|\^)[^.\n]{{0,30}}"
    r"|\W{1,4}"
)
PREPOSITION = (
    _any(
        """in on of for from at by under into than see about since via the a an unter auf bei für
        im sur dans sous pour en desde para em su op"""
    )
    + " .?$"
)
NAMES_ANOTHER_THING = (
    _any(
        r"""user(?:name)? u usr uid in\sas connect\sas account host(?:name)? server db database
        dbname table column field file branch commit ticket issue id pod bucket version port class
        function method module project repo schema ssid network usu[aá]rio benutzer utilisateur
        логин 账号 用户名"""
    )
    + r"""(?: is| ist| es|:|=)? ?["'`]?$|(?<!\S)-[uhd] ?$|(?:log|sign).?in with $"""
)
AFTER_A_USER = (
    r"""[\w"'`](?: ?[/|] ?|:|, ?|[\t\n]| (?:[:&ye-]|and|with|using|und|et|mit|avec|con) )["'`]?$"""
    rf"|(?:{_any(_USERS)}|@[\w.-]+|-[kax]|[:\\]\w+|(?:user|\bas) [\w.-]+(?: on)?) >?$"
)
# In a tool that is not known, a password's option comes after a user's. This one minds case.
OPTION = (
    r"""(?: [-/](?:x?[uUln]|-user\w*)[ :=]?\S+ [-/](?:x?[pP]|pw)[ :]| -s?[au] [\w.@-]+[:,])["']?$"""
    r"|\w@[\w.-]+\.[a-z]+:$"
)
# What a password is said to be, where the sentence does not give it.
STATE = _in_any_word(
    r"""\w{2,}(?:ed|ing|ly|[ai]ble|ive|ous|less|ful|ional|ary|ory|[ae]nt) (?:un)?(?:known|safe|set)
    (?:in)?(?:correct|valid|secure) wrong right empty blank secret strong weak simple hidden broken
    random public private unique stolen forgotten written complex longer shorter better enough
    stale (?:some|else|no|every)(?:where|thing) there below above inside (?:plain|clear)(?:text)?
    static string text bytes boolean varchar password\w* [bs]crypt identical garbage legacy
    please"""
)
# These make a quoted phrase a form's message, and no passphrase.
MESSAGE = _any("must should required least please enter characters? invalid incorrect cannot")
# Names that come with a number.
TERMS = _in_any_word(
    """[bs]crypt sha md aes rsa des utf base argon pbkdf o?auth fido saml python py java jdk node
    php ruby go net ubuntu debian rhel centos win(?:dows)? macos ios android rfc iso cve https? tls
    ssl ipv ed x wpa pkcs postgres(?:ql)? pg mysql sqlite redis django rails office log int float
    excel outlook blake latin cp gpt err(?:or)? ora arm amd
    chrome firefox safari iphone chacha hs rs es psycopg boto ec route line port step issue pr"""
)
# How English spells a word of four letters.
SYLLABLES = (
    r"(?:[b-df-hj-np-tv-z]|[bcfgps]l|[bcdfgptw]r|[cstw]h|s[ckmnptw]|kn|tw|qu)?[aeiouy]{1,2}"
    r"(?:[b-df-hk-npr-tv-z][aeiouy][dlnrs]?|[bdgk-npr-txw]|ck|[cst]h|ll|ss|ff|[lnr][dfgkmnpt]"
    r"|[cfpsx]t|s[kp]|mp)?[se]?"
)
