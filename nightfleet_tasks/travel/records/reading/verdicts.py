"""What a cell's words say of a swipe. Doors and people are called by such words too."""

import re
from functools import lru_cache

from nightfleet_core.tables.column_names import names, plain, words
from nightfleet_tasks.travel.records.reading.directions import LEAVING

# English, German, French, Spanish, Portuguese, Italian, Dutch, Russian, Chinese and Japanese,
# in lower case and without accents.
GRANTED = (
    r"granted|\bgrant$|admit|allow|permit|accept|approved|success|succe[se]|authori[sz]ed|\bpassed"
    r"|gewahrt|erlaubt|erfolgreich|berechtigt|gestattet|accorde|autori[sz]|reussi|conced|consent"
    r"|acepta|aceit|liberad|exito|sucesso|toegestaan|verleend|разреш|предоставл|успе[шх]"
    r"|通过|通過|成功|允许|允許|许可|許可|放行"
)
DENIED = (
    r"denied|\bdeny|refus|reject|declin|\bfail|unsuccess|unauthori[sz]ed|disallow|forbid|prohibi"
    r"|verweigert|abgelehnt|abgewiesen|unberechtigt|fehlgeschlagen|erfolglos|interdit|echec|rejet"
    r"|denegad|rechaz|\bnega[dt]|recusad|rifiut|fallid|fallit|geweigerd|отказ|запре[тщ]"
    r"|失败|失敗|拒绝|拒絕|拒否|禁止"
    r"|(\b(not|no|non|nao|nicht|niet|pas|не)\b[ -]*|[未不没沒无無][能被法予可有]?)"
    rf"({GRANTED}|acces|entry|permis|right|auth|valid|match|found|regist|open|ok\b|授权|授權|通行)"
    r"|kein\w* (zutritt|zugang|berechtigung)|geen toegang|不准|^(nok|ng)$"
)
# What is wrong with a card or a code, and what is right with one.
FAULTS = re.compile(
    r"invalid|expired|unregistered|illegal|blocked|blacklist|blocklist|disabled|wrong|mismatch"
    r"|incorrect|passback|stranger|(unknown|lost|stolen|inactive) (card|badge|user|person)"
    r"|revoked|suspended|insufficient"
    r"|\bvoid\b|violation|expir[ea]|caducad|scadut|inconnu|desconocid|bloque"
    r"|ungultig|abgelaufen|gesperrt|unbekannt|无此|無此|无效|無效|过期|過期|[无無没]有?[权權]限"
    r"|未注册|未登记|非法|黑名单|挂失|错误|錯誤|陌生人|反潜|不匹配|不存在|不在有效|未分配|权限不足"
)
MERITS = re.compile(
    r"\b(ok|pass|normal|valid[aeo]?|legal|open(ed)?|unlock(ed)?|verified|authenticated|matched)\b"
    r"|gultig|geoffnet|正常|合法|有效|开门|開門|开锁|解锁"
)
DOUBTS = re.compile(
    r"\b(not|no|non|nicht|kein\w*|never|too|error|time(d ?)?out|outside|pending|cancell?ed|forced"
    r"|alarm|unknown)\b|[未不没沒无無非]|异常|超时"
)
# These tell how or when someone passed, and so that they did.
PASSAGES = frozenset(LEAVING).union(
    names(
        "access card badge swipe swiped read face facial recognition finger fingerprint password "
        "code pin qr remote door gate event punch attendance late early overtime break on time by "
        "via and c check clock sign reader zutritt "
        " 刷卡 人脸 刷脸 人脸识别 指纹 密码 二维码 通行 签到 签退 迟到 早退"
    )
)
# What a verdict may be about, and the small words around it.
SUBJECTS = names(
    "access entry exit passage card badge fob tag key token credential credentials pin code qr "
    "password permit permission permissions right rights privilege level time zone schedule user "
    "person cardholder swipe read face finger fingerprint verify verification authentication "
    "authorization authorisation recognition identification request attempt door anti local app "
    "is was has been by via with to for and or the a only "
    "authentification "
    "zutritt zugang karte ausweis acces carte acceso accesso acesso tarjeta cartao tessera toegang "
    "доступ проход карта в доступе"
)
_SUBJECTS_UNSPACED = re.compile(
    "刷卡|卡号|卡片|人脸|刷脸|指纹|密码|二维码|认证|認証|验证|驗證|识别|比对|通行|进入|入室|用户|人员"
    "|权限|远程|记录|[卡已被号期回]"
)
_VERDICTS = re.compile(
    f"(?:{DENIED}|{FAULTS.pattern}|{GRANTED}|{MERITS.pattern})[a-z\u0430-\u044f]{{0,5}}"
)
# No word beside these turns them round, as one does in `Outside allowed hours`.
_SURELY_GRANTED = re.compile(r"\b(granted|success(ful(ly)?)?|gewahrt)\b|(通过|通過|成功)$")
# As in `Refuse store`, `Disabled entrance`, `Card expires 2026` and `Bloque A`.
_TWO_SENSES = ("refuse", "disabled", "bloque")
_STILL_VALID = re.compile(r"\bexpir(es|y|ation|ing)\b")
_EVERYDAY = re.compile(rf"\b({'|'.join(_TWO_SENSES)}) (?=\w)|{_STILL_VALID.pattern}")
_CLAUSE_END = re.compile(r"[:;,.()\[\]/|]| [-\u2013\u2014] ")


@lru_cache(maxsize=1024)
def verdict(value: str) -> bool | None:
    """Whether the door opened, by a value in a column that is named as an outcome."""
    if hints_at_refusal(value) or is_whole_refusal(value):
        return False
    if DOUBTS.search(text := spelling(value)):
        return None
    if _SURELY_GRANTED.search(text):
        return True
    is_only_known = not _rest(text) - PASSAGES - {*SUBJECTS}
    is_grant = is_only_known and (re.search(GRANTED, text) or MERITS.search(text))
    return True if is_grant or PASSAGES.issuperset(words(value)) else None


@lru_cache(maxsize=1024)
def verdict_elsewhere(value: str) -> bool | None:
    """In any other column, a refusal among words that are not known may be a name or a remark."""
    if is_whole_refusal(value) and value not in _TWO_SENSES:
        return False
    return None if hints_at_refusal(value) else verdict(value)


def is_whole_refusal(value: str) -> bool:
    """Whether it, or a clause of it, says that and no more, as in `Access denied: Tor 1`."""
    if not _has_refusal(text := _STILL_VALID.sub(" ", spelling(value))):
        return False
    clauses = (clause.strip() for clause in _CLAUSE_END.split(text))
    return any(
        _has_refusal(clause)
        and (clause == text or clause not in _TWO_SENSES)
        and not _rest(clause).difference(SUBJECTS)
        for clause in clauses
    )


def hints_at_refusal(value: str) -> bool:
    return _has_refusal(without_everyday_words(value))


def is_doubtful(value: str) -> bool:
    """Whether a value that is not known has a word which may be part of a verdict."""
    text = spelling(value)
    return bool(DOUBTS.search(text) or _VERDICTS.search(text))


def without_everyday_words(value: str) -> str:
    return spelling(_EVERYDAY.sub(" ", value.replace("_", " ")))  # before `refusé` loses its accent


def spelling(value: str) -> str:
    return plain(value).lower().replace("_", " ")


def _has_refusal(text: str) -> bool:
    return bool(re.search(DENIED, text) or FAULTS.search(text))


def _rest(text: str) -> set[str]:
    """The words that are neither a verdict nor a number."""
    left = _SUBJECTS_UNSPACED.sub(" ", _VERDICTS.sub(" ", text))
    return {word for word in words(left) if not word.isdecimal()}
